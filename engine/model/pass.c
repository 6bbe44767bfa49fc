#include "engine/model/pass.h"

#include <assert.h>

#include "engine/base/heartbeat.h"
#include "kernels/fused.h"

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

static int first_kept_layer(const Pass *pass) {
    return pass->decoder->shape.n_layers - pass->n_kept;
}

static LayerActs take_layer_acts(const Pass *pass, Arena *arena) {
    const DecoderShape *shape = &pass->decoder->shape;
    int n = pass->max_tokens, qkv_width = heads_qkv_width(shape->heads);
    LayerActs acts = {0};
    acts.qkv = acts.projected = arena_acts(arena, n, qkv_width);
    if (pass->n_kept && shape->has_head_norms) acts.projected = arena_acts(arena, n, qkv_width);
    acts.attended = arena_acts(arena, n, heads_query_width(shape->heads));
    acts.middle = pass->n_kept ? arena_acts(arena, n, shape->d_model) : pass->inputs;
    acts.gate_up = arena_acts(arena, n, 2 * shape->d_ffn);
    acts.lse = ARENA_ARRAY(arena, float, (size_t)n *(size_t)shape->heads.n_query);
    return acts;
}

static void take_lora_hiddens(Pass *pass, Arena *arena, int rank) {
    const DecoderShape *shape = &pass->decoder->shape;
    pass->lora_hiddens = NEW_ARRAY(LoraHiddens, shape->n_layers);
    for (int l = 0; l < shape->n_layers; l++) {
        for (int linear_id = 0; linear_id < N_LINEARS; linear_id++) {
            Lora lora = {.rank = rank, .n_parts = shape->linears[linear_id].n_parts};
            bool keeps = pass->n_kept && (linear_id == LINEAR_DOWN || l > first_kept_layer(pass));
            pass->lora_hiddens[l].linears[linear_id] =
                l == 0 || keeps ? arena_acts(arena, pass->max_tokens, lora_hidden_width(&lora))
                                : pass->lora_hiddens[0].linears[linear_id];
        }
    }
}

Pass *pass_create(Arena *arena, const Decoder *decoder, int max_tokens, int rank, int n_kept) {
    const DecoderShape *shape = &decoder->shape;
    Pass *pass = NEW(Pass);
    *pass = (Pass){.decoder = decoder, .max_tokens = max_tokens, .n_kept = n_kept};
    pass->ids = ARENA_ARRAY(arena, int32_t, max_tokens);
    pass->positions = ARENA_ARRAY(arena, int32_t, max_tokens);
    pass->ends = ARENA_ARRAY(arena, int32_t, max_tokens);
    pass->inputs =
        arena_acts(arena, max_tokens * (n_kept ? shape->n_layers + 1 : 1), shape->d_model);
    pass->hidden = arena_acts(arena, max_tokens, shape->d_model);
    pass->gated = arena_acts(arena, max_tokens, shape->d_ffn);
    pass->acts = NEW_ARRAY(LayerActs, MAX(n_kept, 1));
    for (int i = 0; i < MAX(n_kept, 1); i++) pass->acts[i] = take_layer_acts(pass, arena);
    take_lora_hiddens(pass, arena, rank);
    if (n_kept) {
        pass->dhidden = arena_acts(arena, max_tokens, shape->d_model);
        pass->dx = arena_acts(arena, max_tokens, shape->d_model);
        pass->dnarrow =
            arena_acts(arena, max_tokens, MAX(shape->d_ffn, heads_query_width(shape->heads)));
        pass->dwide =
            arena_acts(arena, max_tokens, MAX(2 * shape->d_ffn, heads_qkv_width(shape->heads)));
    }
    return pass;
}

void pass_destroy(Pass *pass) {
    if (!pass) return;
    free(pass->acts);
    free(pass->lora_hiddens);
    free(pass);
}

static Act *input_of(const Pass *pass, int layer) {
    size_t n_elements = (size_t)pass->max_tokens * (size_t)pass->decoder->shape.d_model;
    return act_at(pass->decoder->device, pass->inputs,
                  pass->n_kept ? (size_t)layer * n_elements : 0);
}

static const LayerActs *acts_of(const Pass *pass, int layer) {
    return &pass->acts[MAX(0, layer - first_kept_layer(pass))];
}

/* One layer of a pass. */
typedef struct {
    const Pass *pass;
    const Adapter *adapter;
    float *grads; /* NULL going forward */
    int layer;
} Stage;

static Projection projection_of(const Stage *stage, LinearId linear_id) {
    const Pass *pass = stage->pass;
    const Lora *lora = adapter_lora(stage->adapter, stage->layer, linear_id);
    Projection projection = {.linear = &pass->decoder->layers[stage->layer].linears[linear_id],
                             .lora = lora,
                             .lora_hidden = pass->lora_hiddens[stage->layer].linears[linear_id]};
    if (!stage->grads) return projection;
    projection.da = stage->grads + (lora->a - stage->adapter->params);
    projection.db = stage->grads + (lora->b - stage->adapter->params);
    return projection;
}

static Mlp mlp_of(const Stage *stage) {
    const Pass *pass = stage->pass;
    return (Mlp){.norm = &pass->decoder->layers[stage->layer].mlp_norm,
                 .gate_up = projection_of(stage, LINEAR_GATE_UP),
                 .down = projection_of(stage, LINEAR_DOWN),
                 .normed = pass->hidden,
                 .dnormed = pass->dhidden,
                 .inner = acts_of(pass, stage->layer)->gate_up,
                 .dinner = pass->dwide,
                 .gated = pass->gated,
                 .dgated = pass->dnarrow};
}

static void attend(const Pass *pass, int layer, const Paging *paging) {
    Device *device = pass->decoder->device;
    const LayerActs *acts = acts_of(pass, layer);
    const Rope *rope = &pass->decoder->layers[layer].rope;
    int n = pass->n_tokens;
    if (!paging) {
        device->rope_forward(device, acts->qkv, acts->projected, pass->positions, rope, n);
        device->tree_attention_forward(device, acts->attended, acts->lse, acts->qkv, pass->ends,
                                       rope->heads, n);
        return;
    }
    size_t layer_elements = (size_t)paging->n_pages * (size_t)heads_kv_width(rope->heads);
    Act *kv = act_at(device, paging->kv, (size_t)layer * layer_elements);
    fused_rope_store(device, kv, acts->projected, pass->positions, paging->token_pages, rope, n);
    device->paged_attention(device, acts->attended, acts->projected, kv, &paging->batch,
                            rope->heads);
}

/* `hidden` holds each norm's output in turn. With no `output`, this stops once it has what the
 * backward pass needs. */
static void layer_forward(const Stage *stage, Act *output, const Paging *paging) {
    const Pass *pass = stage->pass;
    Device *device = pass->decoder->device;
    const Norm *norm = &pass->decoder->layers[stage->layer].attention_norm;
    const LayerActs *acts = acts_of(pass, stage->layer);
    const Act *input = input_of(pass, stage->layer);
    Projection qkv = projection_of(stage, LINEAR_QKV), mix = projection_of(stage, LINEAR_OUTPUT);
    Mlp mlp = mlp_of(stage);
    int n = pass->n_tokens;

    fused_normed_linear_forward(device, acts->projected, pass->hidden, input, norm, &qkv, n);
    attend(pass, stage->layer, paging);
    projection_forward(device, acts->middle, acts->attended, input, &mix, n);
    fused_mlp_forward(device, output, acts->middle, &mlp, n);
    heartbeat();
}

static void embed(const Pass *pass) {
    const Decoder *decoder = pass->decoder;
    decoder->device->embedding_forward(decoder->device, input_of(pass, 0), &decoder->embedding,
                                       pass->ids, pass->n_tokens, false);
}

void pass_begin_tree(Pass *pass, const Forest *forest) {
    assert(forest->ids.n <= (size_t)pass->max_tokens);
    Device *device = pass->decoder->device;
    pass->n_tokens = (int)forest->ids.n;
    UPLOAD_VEC(device, pass->ids, &forest->ids);
    UPLOAD_VEC(device, pass->positions, &forest->positions);
    UPLOAD_VEC(device, pass->ends, &forest->ends);
    embed(pass);
}

void pass_forward_layer(const Pass *pass, const Adapter *adapter, int layer) {
    layer_forward(&(Stage){pass, adapter, NULL, layer}, input_of(pass, layer + 1), NULL);
}

void pass_final_norm(const Pass *pass) {
    const Decoder *decoder = pass->decoder;
    decoder->device->rmsnorm_forward(decoder->device, pass->hidden,
                                     input_of(pass, decoder->shape.n_layers), &decoder->final_norm,
                                     pass->n_tokens);
}

void pass_forward_tree(Pass *pass, const Adapter *adapter, const Forest *forest) {
    pass_begin_tree(pass, forest);
    for (int l = 0; l < pass->decoder->shape.n_layers; l++) pass_forward_layer(pass, adapter, l);
    pass_final_norm(pass);
}

void pass_forward_paged(Pass *pass, const Adapter *adapter, const Paging *paging) {
    assert(pass->n_tokens <= pass->max_tokens);
    embed(pass);
    for (int l = 0; l < pass->decoder->shape.n_layers; l++)
        layer_forward(&(Stage){pass, adapter, NULL, l}, input_of(pass, l + 1), paging);
    pass_final_norm(pass);
}

/* Turns `dx` from the gradient of the layer's output into that of its input. */
static void layer_backward(const Stage *stage) {
    const Pass *pass = stage->pass;
    Device *device = pass->decoder->device;
    const DecoderLayer *layer = &pass->decoder->layers[stage->layer];
    const LayerActs *acts = acts_of(pass, stage->layer);
    const Act *input = input_of(pass, stage->layer);
    Projection qkv = projection_of(stage, LINEAR_QKV), mix = projection_of(stage, LINEAR_OUTPUT);
    Mlp mlp = mlp_of(stage);
    int n = pass->n_tokens;

    fused_mlp_backward(device, pass->dx, acts->middle, &mlp, n);
    projection_backward(device, pass->dnarrow, pass->dx, acts->attended, &mix, n);
    device->tree_attention_backward(device, pass->dwide, pass->dnarrow, acts->attended, acts->lse,
                                    acts->qkv, pass->ends, layer->rope.heads, n);
    device->rope_backward(device, pass->dwide, acts->projected, pass->positions, &layer->rope, n);
    device->rmsnorm_forward(device, pass->hidden, input, &layer->attention_norm, n);
    bool is_first = stage->layer == 0; /* the embeddings are frozen */
    projection_backward(device, is_first ? NULL : pass->dhidden, pass->dwide, pass->hidden, &qkv,
                        n);
    if (!is_first)
        device->rmsnorm_backward(device, pass->dx, pass->dhidden, input, &layer->attention_norm, n);
}

void pass_backward(Pass *pass, const Adapter *adapter, const Gradient *gradient) {
    assert(pass->n_kept > 0);
    const Decoder *decoder = pass->decoder;
    Device *device = decoder->device;
    int n_layers = decoder->shape.n_layers;
    device->zero(device, pass->dx,
                 (size_t)pass->n_tokens * (size_t)decoder->shape.d_model * device->act_bytes);
    device->rmsnorm_backward(device, pass->dx, pass->dhidden, input_of(pass, n_layers),
                             &decoder->final_norm, pass->n_tokens);
    for (int l = n_layers - 1; l >= 0; l--) {
        Stage stage = {pass, adapter, gradient->values, l};
        if (l < first_kept_layer(pass)) layer_forward(&stage, NULL, NULL);
        layer_backward(&stage);
        heartbeat();
        if (gradient->on_ready)
            gradient->on_ready(gradient->user,
                               (size_t)(adapter_lora(adapter, l, LINEAR_QKV)->a - adapter->params));
    }
}
