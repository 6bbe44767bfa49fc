#include "engine/model/pass.h"

#include <assert.h>

#include "engine/base/heartbeat.h"

void forest_add_chain(Forest *forest, const int32_t *ids, size_t n_ids) {
    ids_append(&forest->ids, ids, n_ids);
    for (size_t i = 0; i < n_ids; i++) {
        VEC_PUSH(&forest->positions, (int32_t)i);
        VEC_PUSH(&forest->ends, (int32_t)forest->ids.n);
    }
}

void forest_clear(Forest *forest) { forest->ids.n = forest->positions.n = forest->ends.n = 0; }

void forest_free(Forest *forest) {
    VEC_FREE(&forest->ids);
    VEC_FREE(&forest->positions);
    VEC_FREE(&forest->ends);
}

/* Sizes */

size_t pass_max_leaves(const Decoder *decoder, int max_tokens) {
    enum { TOKENS_PER_LEAF = 32, MIN_LEAVES = 4 };
    return decoder_is_recurrent(decoder) ? (size_t)max_tokens / TOKENS_PER_LEAF + MIN_LEAVES
                                         : SIZE_MAX;
}

/* A chunk ends when it is full, at a fork or a snapshot, and at a leaf or a sequence's end. */
static int count_max_chunks(const Decoder *decoder, const PassSizes *sizes) {
    if (!decoder_is_recurrent(decoder)) return 0;
    size_t n_cuts = sizes->max_sequences
                        ? (1 + MAX_SEQUENCE_SNAPSHOTS) * (size_t)sizes->max_sequences
                        : 2 * pass_max_leaves(decoder, sizes->max_tokens);
    return (int)MIN((size_t)sizes->max_tokens / CHUNK_TOKENS + n_cuts, (size_t)sizes->max_tokens);
}

static void raise_to(int *size, int least) { *size = MAX(*size, least); }

void pass_add_workload(Workload *workload, const Decoder *decoder, const PassSizes *sizes) {
    const DecoderShape *shape = &decoder->shape;
    raise_to(&workload->max_sum_width, shape->d_model);
    for (int b = 0; b < shape_count_blocks(shape); b++) {
        const BlockShape *block = shape_block(shape, b);
        for (const LinearShape *linear = block->linears; linear < block->linears + block->n_linears;
             linear++) {
            raise_to(&workload->max_width, MAX(linear->n_in, linear_shape_n_out(linear)));
            if (linear->has_bias) raise_to(&workload->max_sum_width, linear_shape_n_out(linear));
        }
        if (block != &shape->feed_forward && block_folds(block, block->n_linears - 1))
            raise_to(&workload->max_fold_width, block->linears[block->n_linears - 1].n_in);
    }
    raise_to(&workload->max_tokens, sizes->max_tokens);
    if (sizes->n_kept) raise_to(&workload->max_backward_tokens, sizes->max_tokens);
    raise_to(&workload->max_context, decoder->n_positions);
    raise_to(&workload->max_sequences, sizes->max_sequences);
    raise_to(&workload->max_rank, sizes->rank);
    raise_to(&workload->max_chunks, count_max_chunks(decoder, sizes));
    if (sizes->n_kept) raise_to(&workload->max_backward_chunks, count_max_chunks(decoder, sizes));
    workload->heads = shape->heads;
    workload->delta_heads = shape->delta_heads;
}

/* Buffers */

static int first_kept_layer(const Pass *pass) {
    return pass->model.decoder->shape.n_layers - pass->sizes.n_kept;
}

static BufferSizes buffer_sizes(const Pass *pass, int block) {
    const Decoder *decoder = pass->model.decoder;
    int n = pass->sizes.max_tokens;
    bool has_forks = decoder_is_recurrent(decoder) && !pass->sizes.max_sequences;
    return (BufferSizes){.shape = &decoder->shape,
                         .block = decoder->blocks[block].shape,
                         .max_tokens = n,
                         .max_forks = has_forks ? (int)pass_max_leaves(decoder, n) : 0,
                         .goes_back = pass->sizes.n_kept > 0};
}

static void take_lora_hidden(const Pass *pass, Arena *arena, int block, int linear) {
    Lora lora = {.rank = pass->sizes.rank,
                 .n_parts = pass->model.decoder->blocks[block].shape->linears[linear].n_parts};
    pass->buffers[block].lora_hiddens[linear] =
        arena_acts(arena, pass->sizes.max_tokens, lora_hidden_width(&lora));
}

/* With a backward pass, a layer's last `lora_hidden` is its own, and is taken elsewhere. */
static void take_kept(const Pass *pass, Arena *arena, int layer) {
    bool goes_back = pass->sizes.n_kept > 0;
    if (goes_back)
        pass->middles[layer] =
            arena_acts(arena, pass->sizes.max_tokens, pass->model.decoder->shape.d_model);
    for (int b = 2 * layer; b < 2 * layer + 2; b++) {
        BufferSizes sizes = buffer_sizes(pass, b);
        sizes.block->kind->take_kept(&pass->buffers[b], arena, &sizes);
        for (int l = 0; l < sizes.block->n_linears - (goes_back && b % 2); l++)
            take_lora_hidden(pass, arena, b, l);
    }
}

static void take_scratch(const Pass *pass, Arena *arena, int block) {
    BufferSizes sizes = buffer_sizes(pass, block);
    sizes.block->kind->take_scratch(&pass->buffers[block], arena, &sizes);
}

/* Gives all of the first `n` layers or blocks the same memory. */
static void take_shared(const Pass *pass, Arena *arena, void (*take)(const Pass *, Arena *, int),
                        int n) {
    Arena start = *arena;
    for (int i = 0; i < n; i++) {
        Arena own = start;
        take(pass, &own, i);
        arena->n_used = MAX(arena->n_used, own.n_used);
    }
}

Pass *pass_create(Arena *arena, const Decoder *decoder, const PassSizes *sizes) {
    const DecoderShape *shape = &decoder->shape;
    int n = sizes->max_tokens, n_layers = shape->n_layers;
    Pass *pass = NEW(Pass);
    *pass = (Pass){.model = {.decoder = decoder},
                   .sizes = *sizes,
                   .middles = NEW_ARRAY(Act *, n_layers),
                   .buffers = NEW_ARRAY(BlockBuffers, shape_count_blocks(shape))};
    pass->tokens.ids = ARENA_ARRAY(arena, int32_t, n);
    pass->tokens.positions = ARENA_ARRAY(arena, int32_t, n);
    pass->tokens.ends = ARENA_ARRAY(arena, int32_t, n);
    if (decoder_is_recurrent(decoder))
        pass->walks = recurrence_lay_out(arena, n, count_max_chunks(decoder, sizes));
    pass->inputs = arena_acts(arena, n * (sizes->n_kept ? n_layers + 1 : 1), shape->d_model);
    pass->hidden = arena_acts(arena, n, shape->d_model);
    int max_outputs = sizes->max_sequences ? MIN(sizes->max_sequences, n) : n;
    pass->device_outputs = ARENA_ARRAY(arena, int32_t, max_outputs);
    pass->selected = arena_acts(arena, max_outputs, shape->d_model);
    take_shared(pass, arena, take_scratch, shape_count_blocks(shape));
    /* Layers that are recomputed borrow the buffers of the first that is kept. */
    take_shared(pass, arena, take_kept, MIN(first_kept_layer(pass) + 1, n_layers));
    if (!sizes->n_kept) return pass;

    for (int l = first_kept_layer(pass) + 1; l < n_layers; l++) take_kept(pass, arena, l);
    for (int l = 0; l < n_layers; l++)
        take_lora_hidden(pass, arena, 2 * l + 1, shape->feed_forward.n_linears - 1);
    pass->dhidden = arena_acts(arena, n, shape->d_model);
    pass->dx = arena_acts(arena, n, shape->d_model);
    return pass;
}

void pass_destroy(Pass *pass) {
    if (!pass) return;
    recurrence_free(&pass->walks);
    VEC_FREE(&pass->outputs);
    free(pass->middles);
    free(pass->buffers);
    free(pass);
}

/* Outputs */

void pass_select_outputs(Pass *pass, const Ids *tokens) {
    pass->selects = tokens != NULL;
    pass->outputs.n = 0;
    if (!tokens || tokens->n == 0) return;
    ids_append(&pass->outputs, tokens->items, tokens->n);
    UPLOAD_VEC(pass->model.decoder->device, pass->device_outputs, tokens);
}

int pass_count_outputs(const Pass *pass) {
    return pass->selects ? (int)pass->outputs.n : pass->tokens.n;
}

int32_t pass_output_row(const Pass *pass, int32_t token) {
    if (!pass->selects) return token;
    const int32_t *found =
        bsearch(&token, pass->outputs.items, pass->outputs.n, sizeof token, compare_int32);
    assert(found);
    return (int32_t)(found - pass->outputs.items);
}

/* Whether the layer's feed-forward block gets fewer rows than its mixer. */
static bool narrows(const Pass *pass, int layer) {
    return layer == pass->model.decoder->shape.n_layers - 1 &&
           pass_count_outputs(pass) < pass->tokens.n;
}

/* Passes */

/* A pass that does not go back works in place. */
static Act *input_of(const Pass *pass, int layer) {
    const Decoder *decoder = pass->model.decoder;
    size_t n_elements = (size_t)pass->sizes.max_tokens * (size_t)decoder->shape.d_model;
    return act_at(decoder->device, pass->inputs, pass->goes_back ? (size_t)layer * n_elements : 0);
}

static Act *middle_of(const Pass *pass, int layer) {
    return pass->goes_back ? pass->middles[layer] : pass->inputs;
}

/* `grads` is NULL going forward. */
static Stage stage_of(const Pass *pass, int block, float *grads) {
    const Decoder *decoder = pass->model.decoder;
    const Adapter *adapter = pass->model.adapter;
    return (Stage){.device = decoder->device,
                   .shape = &decoder->shape,
                   .rope_table = decoder->rope_table,
                   .block = &decoder->blocks[block],
                   .loras = adapter_loras(adapter, block),
                   .buffers = &pass->buffers[block],
                   .tokens = &pass->tokens,
                   .normed = pass->hidden,
                   .dnormed = pass->dhidden,
                   .goes_back = pass->goes_back,
                   .grads = grads,
                   .lora_params = adapter ? adapter->params : NULL,
                   .needs_dx = block > 0 || !adapter};
}

/* With no `output`, this stops once it has what the backward pass needs. */
static void layer_forward(const Pass *pass, int layer, Act *output) {
    Stage mixer = stage_of(pass, 2 * layer, NULL),
          feed_forward = stage_of(pass, 2 * layer + 1, NULL);
    Act *middle = middle_of(pass, layer);
    mixer.block->shape->kind->forward(&mixer, middle, input_of(pass, layer));
    PassTokens outputs = {.n = pass_count_outputs(pass)};
    if (!narrows(pass, layer)) {
        feed_forward.block->shape->kind->forward(&feed_forward, output, middle);
    } else if (outputs.n) {
        feed_forward.tokens = &outputs;
        mixer.device->gather_forward(mixer.device, pass->selected, middle, pass->device_outputs,
                                     outputs.n, mixer.shape->d_model);
        feed_forward.block->shape->kind->forward(&feed_forward, output, pass->selected);
    }
    heartbeat();
}

static void embed(const Pass *pass) {
    const Decoder *decoder = pass->model.decoder;
    decoder->device->embedding_forward(decoder->device, input_of(pass, 0), &decoder->embedding,
                                       pass->tokens.ids, pass->tokens.n, false);
}

static void begin_tree(Pass *pass, Model model, const Forest *forest, bool goes_back) {
    assert(forest->ids.n <= (size_t)pass->sizes.max_tokens);
    assert(!goes_back || pass->sizes.n_kept > 0);
    Device *device = model.decoder->device;
    PassTokens *tokens = &pass->tokens;
    pass->model = model;
    pass->goes_back = goes_back;
    tokens->n = (int)forest->ids.n;
    UPLOAD_VEC(device, tokens->ids, &forest->ids);
    UPLOAD_VEC(device, tokens->positions, &forest->positions);
    UPLOAD_VEC(device, tokens->ends, &forest->ends);
    if (decoder_is_recurrent(model.decoder)) {
        recurrence_add_trees(&pass->walks, &forest->ends, &forest->positions);
        tokens->recurrence = recurrence_send(&pass->walks);
        tokens->recurrence.ends = tokens->ends;
    }
    embed(pass);
}

void pass_begin_tree(Pass *pass, Model model, const Forest *forest) {
    begin_tree(pass, model, forest, false);
}

void pass_forward_layer(const Pass *pass, int layer) {
    layer_forward(pass, layer, input_of(pass, layer + 1));
}

void pass_final_norm(const Pass *pass) {
    const Decoder *decoder = pass->model.decoder;
    if (pass_count_outputs(pass) == 0) return;
    decoder->device->rmsnorm_forward(decoder->device, pass->hidden,
                                     input_of(pass, decoder->shape.n_layers), &decoder->final_norm,
                                     pass_count_outputs(pass));
}

static void forward_layers(const Pass *pass) {
    for (int l = 0; l < pass->model.decoder->shape.n_layers; l++) pass_forward_layer(pass, l);
    pass_final_norm(pass);
}

void pass_forward_tree(Pass *pass, Model model, const Forest *forest) {
    pass_begin_tree(pass, model, forest);
    forward_layers(pass);
}

void pass_forward_keeping(Pass *pass, Model model, const Forest *forest) {
    begin_tree(pass, model, forest, true);
    forward_layers(pass);
}

void pass_forward_paged(const Pass *pass) {
    assert(pass->tokens.n <= pass->sizes.max_tokens);
    embed(pass);
    forward_layers(pass);
}

static void zero_rows(const Pass *pass, Act *rows, int n) {
    const Decoder *decoder = pass->model.decoder;
    decoder->device->zero(decoder->device, rows,
                          (size_t)n * (size_t)decoder->shape.d_model * decoder->device->act_bytes);
}

/* Where the layer finds the gradient of its output. Once rows have been selected from a mixer's
 * output, that buffer is free. */
static Act *doutput_of(const Pass *pass, int layer) {
    return narrows(pass, layer) ? pass->middles[layer] : pass->dx;
}

/* Leaves the gradient of the layer's input in `dx`. */
static void layer_backward(const Pass *pass, int layer, float *grads) {
    Stage mixer = stage_of(pass, 2 * layer, grads),
          feed_forward = stage_of(pass, 2 * layer + 1, grads);
    Act *doutput = doutput_of(pass, layer);
    PassTokens outputs = {.n = pass_count_outputs(pass)};
    if (!narrows(pass, layer)) {
        feed_forward.block->shape->kind->backward(&feed_forward, doutput, pass->middles[layer]);
    } else {
        feed_forward.tokens = &outputs;
        feed_forward.block->shape->kind->backward(&feed_forward, doutput, pass->selected);
        zero_rows(pass, pass->dx, pass->tokens.n);
        mixer.device->gather_backward(mixer.device, pass->dx, doutput, pass->device_outputs,
                                      outputs.n, mixer.shape->d_model);
    }
    mixer.block->shape->kind->backward(&mixer, pass->dx, input_of(pass, layer));
    heartbeat();
}

/* Where the layer's part of the gradient starts. */
static size_t layer_offset(Model model, int layer) {
    return model.adapter
               ? (size_t)(adapter_loras(model.adapter, 2 * layer)->a - model.adapter->params)
               : model.decoder->blocks[2 * (size_t)layer].vector_offsets[0];
}

void pass_backward(const Pass *pass, const Gradient *gradient) {
    assert(pass->goes_back && pass_count_outputs(pass) > 0);
    const Decoder *decoder = pass->model.decoder;
    Device *device = decoder->device;
    int n_layers = decoder->shape.n_layers, n = pass->tokens.n, width = decoder->shape.d_model;
    bool trains_all = !pass->model.adapter;
    Act *doutput = doutput_of(pass, n_layers - 1);
    zero_rows(pass, doutput, pass_count_outputs(pass));
    norm_backward(device, doutput,
                  trains_all ? gradient->values + decoder->final_norm_offset : NULL, pass->dhidden,
                  input_of(pass, n_layers), &decoder->final_norm, pass_count_outputs(pass));
    for (int l = n_layers - 1; l >= 0; l--) {
        if (l < first_kept_layer(pass)) layer_forward(pass, l, NULL);
        layer_backward(pass, l, gradient->values);
        if (gradient->on_ready) gradient->on_ready(gradient->user, layer_offset(pass->model, l));
    }
    if (trains_all)
        device->embedding_gradient(device, gradient->values, pass->dx, pass->tokens.ids, n, width);
}
