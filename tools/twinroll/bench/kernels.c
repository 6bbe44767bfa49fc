/* kernels.c: times single operations of the device. Each call takes the next layer's weights or KV
 * pages, so that they miss the caches as in a real pass. */
#include <stdio.h>

#include "engine/inference/page_table.h"
#include "engine/model/layers/layers.h"
#include "tools/twinroll/bench/bench.h"
#include "tools/twinroll/bench/random_model.h"

enum { MAX_KV_BYTES = 1 << 30, HEAD_ROWS = 128 };

typedef struct Rig {
    const Bench *bench;
    Device *device;
    const Decoder *decoder;
    KernelResults *results;

    int n_pass_tokens, n_group_tokens, n_pages, n_kv_layers;
    Arena arena;
    Act *x, *dy, *y, *dx, *lora_hidden, *kv, *mixed; /* the first two are only read */
    float *lse, *grads, *logits;
    int32_t *ends;
    PageTable *table;
    float *states; /* a slot for each sequence in decoding */
    RecurrenceTable walks;

    /* Of the operation that is being timed: */
    void (*call)(const struct Rig *);
    int n, n_calls;
    int block, linear; /* the next block of one shape, and one of its Linears */
    PagedBatch batch;
    Recurrence recurrence;
} Rig;

static int count_rows(const Rig *rig) {
    return MAX(MAX(rig->n_pass_tokens, rig->n_group_tokens),
               MAX(rig->bench->sizes.batch, HEAD_ROWS));
}

/* Of one Linear, or of the whole adapter. */
static size_t count_grads(const Rig *rig) {
    const Adapter *adapter = rig->bench->engine->policy.adapter;
    return adapter ? adapter->parameters.n_values
                   : (size_t)rig->bench->engine->plan.workload.max_width *
                         (size_t)rig->decoder->shape.d_model;
}

static int count_chunks(const Rig *rig) {
    return MAX(rig->bench->sizes.batch,
               rig->bench->options.rollout.group * howmany(rig->bench->sizes.length, CHUNK_TOKENS));
}

static void lay_out(Rig *rig) {
    const DecoderShape *shape = &rig->decoder->shape;
    Lora widest = {.rank = rig->bench->engine->plan.workload.max_rank, .n_parts = LORA_MAX_PARTS};
    Arena *arena = &rig->arena;
    int n = count_rows(rig), width = rig->bench->engine->plan.workload.max_width;
    rig->x = noise_acts(arena, n, width);
    rig->dy = noise_acts(arena, n, width);
    rig->y = noise_acts(arena, n, width);
    rig->dx = noise_acts(arena, n, width);
    rig->lora_hidden = noise_acts(arena, n, MAX(lora_hidden_width(&widest), 8));
    rig->kv = noise_acts(arena, rig->n_pages, rig->n_kv_layers * heads_kv_width(shape->heads));
    rig->lse = ARENA_ARRAY(arena, float, (size_t)n *(size_t)shape->heads.n_query);
    rig->logits =
        ARENA_ARRAY(arena, float, (size_t)HEAD_ROWS *(size_t)round_up(shape->n_vocab, 64));
    rig->ends = ARENA_ARRAY(arena, int32_t, n);
    rig->grads = ARENA_ARRAY(arena, float, count_grads(rig));
    if (rig->grads) rig->device->zero(rig->device, rig->grads, count_grads(rig) * sizeof(float));
    size_t n_state_floats = (size_t)rig->bench->sizes.batch * delta_state_size(shape->delta_heads);
    rig->states = ARENA_ARRAY(arena, float, n_state_floats);
    if (rig->states) rig->device->zero(rig->device, rig->states, n_state_floats * sizeof(float));
    rig->mixed = arena_acts(arena, n, delta_qkv_width(shape->delta_heads));
    if (rig->mixed)
        rig->device->zero(rig->device, rig->mixed,
                          (size_t)n * (size_t)delta_qkv_width(shape->delta_heads) *
                              rig->device->act_bytes);
    rig->walks = recurrence_lay_out(arena, n, count_chunks(rig));
    page_table_destroy(rig->table);
    rig->table = page_table_create(arena, rig->decoder, rig->bench->sizes.batch);
}

static bool call_on_next_layer(void *user, Error *err) {
    (void)err;
    Rig *rig = user;
    const Block *blocks = rig->decoder->blocks;
    const BlockShape *shape = blocks[rig->block].shape;
    do rig->block = (rig->block + 1) % shape_count_blocks(&rig->decoder->shape);
    while (blocks[rig->block].shape != shape);
    rig->n_calls++;
    rig->call(rig);
    return true;
}

static bool measure(Rig *rig, const char *name, const char *variant, void (*call)(const Rig *),
                    Cost cost, Error *err) {
    rig->call = call;
    KernelResult result = {0};
    snprintf(result.name, sizeof result.name, "%s/%s", name, variant);
    Work work = {rig->device, rig->bench->engine->cluster, call_on_next_layer, rig, cost};
    if (!timing_repeat_brief(&result.timing, &work, rig->bench->sizes.repeats, err)) return false;
    VEC_PUSH(rig->results, result);
    return true;
}

/* Products */

static const Linear *find_linear(const Rig *rig) {
    return &rig->decoder->blocks[rig->block].linears[rig->linear];
}

static const Lora *find_lora(const Rig *rig) {
    const Lora *loras = adapter_loras(rig->bench->engine->policy.adapter, rig->block);
    return loras ? &loras[rig->linear] : NULL;
}

static void linear_forward(const Rig *rig) {
    const Matrix *weight = &find_linear(rig)->weight;
    bool folds = weight->folds && weight->n_in <= rig->bench->engine->plan.workload.max_fold_width;
    rig->device->linear_forward(rig->device, rig->y, rig->lora_hidden, rig->x,
                                folds ? rig->dy : NULL, find_linear(rig), find_lora(rig), rig->n);
}

static void linear_backward(const Rig *rig) {
    const Lora *lora = find_lora(rig);
    float *db = lora ? rig->grads + (lora->b - lora->a) : NULL;
    rig->device->linear_backward(rig->device, rig->dx, rig->grads, db, rig->dy, rig->x,
                                 rig->lora_hidden, find_linear(rig), lora, rig->n);
}

static void matrix_gradient(const Rig *rig) {
    rig->device->matrix_gradient(rig->device, rig->grads, rig->dy, rig->x,
                                 &find_linear(rig)->weight, rig->n);
}

static Cost count_product(const Rig *rig, const Matrix *matrix) {
    double n = rig->n;
    return (Cost){n, 2 * n * matrix->n_in * matrix->n_out,
                  (double)rig->device->matrix_bytes(rig->device, matrix) +
                      n * (matrix->n_in + matrix->n_out) * (double)rig->device->act_bytes};
}

static Cost count_linear(const Rig *rig, int n_lora_products) {
    const Lora *lora = find_lora(rig);
    Cost cost = count_product(rig, &find_linear(rig)->weight);
    if (lora)
        cost.flops += 2.0 * n_lora_products * rig->n * lora->rank *
                      (lora->n_parts * lora->n_in + lora->n_out);
    return cost;
}

static void head_forward_free(const Rig *rig) {
    AllowedTokens allowed_tokens = {
        .n_rows = rig->n, .n_vocab = rig->decoder->shape.n_vocab, .temperature = 1};
    rig->device->head_forward(rig->device, rig->logits, rig->x, &rig->decoder->head,
                              &allowed_tokens);
}

/* What its first projection is called, unless it has a shorter name. */
static const char *name_linear(const LinearShape *linear) {
    static const char *const NAMES[][2] = {
        {"q_proj", "qkv"}, {"o_proj", "output"}, {"gate_proj", "gate_up"}, {"down_proj", "down"}};
    const char *module = strchr(linear->names[0], '.') + 1;
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (text_equal(module, NAMES[i][0])) return NAMES[i][1];
    return module;
}

static bool time_linear(Rig *rig, Error *err) {
    const char *name = name_linear(&rig->decoder->blocks[rig->block].shape->linears[rig->linear]);
    rig->n = rig->n_pass_tokens;
    if (!measure(rig, name, "forward", linear_forward, count_linear(rig, 1), err) ||
        !measure(rig, name, "backward", linear_backward, count_linear(rig, 2), err) ||
        (!find_lora(rig) &&
         !measure(rig, name, "gradient", matrix_gradient, count_linear(rig, 0), err)))
        return false;
    rig->n = rig->bench->sizes.batch;
    return measure(rig, name, "decode", linear_forward, count_linear(rig, 1), err);
}

static bool is_first_of_shape(const Decoder *decoder, int block) {
    int first = 0;
    while (decoder->blocks[first].shape != decoder->blocks[block].shape) first++;
    return first == block;
}

static bool time_products(Rig *rig, Error *err) {
    for (int b = 0; b < shape_count_blocks(&rig->decoder->shape); b++) {
        if (!is_first_of_shape(rig->decoder, b)) continue;
        rig->block = b;
        for (rig->linear = 0; rig->linear < rig->decoder->blocks[b].shape->n_linears; rig->linear++)
            if (!time_linear(rig, err)) return false;
    }
    rig->n = MIN(rig->n, HEAD_ROWS);
    return measure(rig, "head", "decode", head_forward_free,
                   count_product(rig, &rig->decoder->head), err);
}

/* Norms and activations */

static void rmsnorm_forward(const Rig *rig) {
    rig->device->rmsnorm_forward(rig->device, rig->y, rig->x, &rig->decoder->final_norm, rig->n);
}

static void rmsnorm_backward(const Rig *rig) {
    rig->device->rmsnorm_backward(rig->device, rig->dx, rig->dy, rig->x, &rig->decoder->final_norm,
                                  rig->n);
}

static void swiglu_forward(const Rig *rig) {
    rig->device->swiglu_forward(rig->device, rig->y, rig->x, rig->n, rig->decoder->shape.d_ffn);
}

static void swiglu_backward(const Rig *rig) {
    rig->device->swiglu_backward(rig->device, rig->dx, rig->dy, rig->x, rig->n,
                                 rig->decoder->shape.d_ffn);
}

/* `n_acts` are read or written for each row. */
static Cost count_traffic(const Rig *rig, int n_acts) {
    return (Cost){rig->n, 0, (double)rig->n * n_acts * (double)rig->device->act_bytes};
}

static bool time_rows(Rig *rig, Error *err) {
    int d_model = rig->decoder->shape.d_model, d_ffn = rig->decoder->shape.d_ffn;
    rig->n = rig->n_pass_tokens;
    return measure(rig, "rmsnorm", "forward", rmsnorm_forward, count_traffic(rig, 2 * d_model),
                   err) &&
           measure(rig, "rmsnorm", "backward", rmsnorm_backward, count_traffic(rig, 4 * d_model),
                   err) &&
           measure(rig, "swiglu", "forward", swiglu_forward, count_traffic(rig, 3 * d_ffn), err) &&
           measure(rig, "swiglu", "backward", swiglu_backward, count_traffic(rig, 5 * d_ffn), err);
}

/* Attention */

static void tree_forward(const Rig *rig) {
    rig->device->tree_attention_forward(rig->device, rig->y, rig->lse, rig->x, rig->ends,
                                        rig->decoder->shape.heads, rig->n);
}

static void tree_backward(const Rig *rig) {
    rig->device->tree_attention_backward(rig->device, rig->dx, rig->dy, rig->y, rig->lse, rig->x,
                                         rig->ends, rig->decoder->shape.heads, rig->n);
}

/* On a group of sequences whose first `n_common` tokens are one trunk. Each counts in full among
 * the tokens, so that the speeds of a tree and of its separate sequences can be compared. */
static bool time_tree(Rig *rig, const char *name, int n_common, Error *err) {
    int length = rig->bench->sizes.length, group = rig->bench->options.rollout.group;
    int n_own = length - n_common;
    rig->n = n_common + group * n_own;
    Ids ends = {0};
    for (int i = 0; i < rig->n; i++)
        VEC_PUSH(&ends, i < n_common ? rig->n : i + n_own - (i - n_common) % n_own);
    UPLOAD_VEC(rig->device, rig->ends, &ends);
    VEC_FREE(&ends);

    Heads heads = rig->decoder->shape.heads;
    double n_pairs = cost_count_pairs(0, n_common) + group * cost_count_pairs(n_common, length);
    Cost forward = {rig->n_group_tokens, cost_attention_flops(heads, n_pairs),
                    count_traffic(rig, heads_qkv_width(heads) + heads_query_width(heads)).bytes};
    Cost backward = {forward.n_tokens, ATTENTION_BACKWARD_FACTOR * forward.flops,
                     2 * forward.bytes};
    if (!measure(rig, name, "forward", tree_forward, forward, err) ||
        !measure(rig, name, "backward", tree_backward, backward, err))
        return false;
    KernelResult *both = &VEC_LAST(rig->results) - 1;
    both[0].shared = both[1].shared = 1 - n_pairs / (group * cost_count_pairs(0, length));
    return true;
}

static void paged_attention(const Rig *rig) {
    Heads heads = rig->decoder->shape.heads;
    size_t first_page = (size_t)(rig->n_calls % rig->n_kv_layers) * (size_t)rig->n_pages;
    const Act *kv = act_at(rig->device, rig->kv, first_page * (size_t)heads_kv_width(heads));
    rig->device->paged_attention(rig->device, rig->y, rig->x, kv, &rig->batch, heads);
}

/* The sequences of each group have their first `n_common` pages in common. */
static bool time_decode(Rig *rig, const char *name, int n_common, Error *err) {
    const Bench *bench = rig->bench;
    int n = bench->sizes.batch, context = bench->sizes.context, n_distinct = 0;
    Ids *pages = NEW_ARRAY(Ids, n);
    for (int s = 0; s < n; s++) {
        if (s % bench->options.rollout.group)
            ids_append(&pages[s], pages[s - 1].items, (size_t)n_common);
        while (pages[s].n < (size_t)context) VEC_PUSH(&pages[s], n_distinct++);
        page_table_add(rig->table, &pages[s], 1);
    }
    rig->batch = page_table_send(rig->table);
    for (int s = 0; s < n; s++) VEC_FREE(&pages[s]);
    free(pages);

    Heads heads = rig->decoder->shape.heads;
    Cost cost = {n, cost_attention_flops(heads, rig->n_pages),
                 (double)n_distinct * heads_kv_width(heads) * (double)rig->device->act_bytes};
    if (!measure(rig, name, "decode", paged_attention, cost, err)) return false;
    VEC_LAST(rig->results).shared = 1 - (double)n_distinct / rig->n_pages;
    return true;
}

static bool time_attention(Rig *rig, Error *err) {
    const Bench *bench = rig->bench;
    return time_tree(rig, "attention", 0, err) && time_decode(rig, "attention", 0, err) &&
           time_tree(rig, "tree_attention", bench->sizes.length * 3 / 4, err) &&
           time_decode(rig, "tree_attention", bench->sizes.context * 3 / 4, err);
}

/* The delta rule. Noise would make a state grow without bound, so its input is the convolution's.
 */

static DeltaNet find_net(const Rig *rig) {
    return delta_net_of(&rig->decoder->shape, &rig->decoder->blocks[rig->block]);
}

static void delta_conv_forward(const Rig *rig) {
    DeltaNet net = find_net(rig);
    rig->device->delta_conv_forward(rig->device, rig->mixed, NULL, rig->x, &net, &rig->recurrence);
}

static void delta_rule_forward(const Rig *rig) {
    DeltaNet net = find_net(rig);
    rig->device->delta_rule_forward(rig->device, rig->y, rig->states, rig->mixed, rig->x, &net,
                                    &rig->recurrence);
}

static void delta_rule_backward(const Rig *rig) {
    DeltaNet net = find_net(rig);
    rig->device->delta_rule_backward(rig->device, rig->dx, rig->y, rig->states, rig->dy, rig->mixed,
                                     rig->x, &net, &rig->recurrence);
}

/* `decodes` gives each sequence a state to go on from. */
static Cost send_walks(Rig *rig, int n_sequences, int length, bool decodes) {
    DeltaHeads heads = rig->decoder->shape.delta_heads;
    for (int s = 0; s < n_sequences; s++) {
        recurrence_begin_sequence(&rig->walks, decodes ? s : NO_SLOT);
        for (int t = 0; t < length; t++) recurrence_add_token(&rig->walks, NO_SLOT);
        if (decodes) recurrence_end_sequence(&rig->walks, s);
    }
    rig->recurrence = recurrence_send(&rig->walks);
    rig->n = rig->recurrence.n_tokens;
    Cost cost = count_traffic(rig, delta_qkv_width(heads) + delta_value_width(heads));
    cost.flops = cost_delta_rule_flops(heads, rig->n);
    if (decodes) cost.bytes += 2.0 * rig->n * (double)(delta_state_size(heads) * sizeof(float));
    return cost;
}

static bool time_delta_net(Rig *rig, Error *err) {
    const Bench *bench = rig->bench;
    if (!decoder_is_recurrent(rig->decoder)) return true;
    for (rig->block = 0; !rig->decoder->blocks[rig->block].shape->cache.state_floats;) rig->block++;
    Cost forward = send_walks(rig, bench->options.rollout.group, bench->sizes.length, false);
    Cost backward = {forward.n_tokens, 2 * forward.flops, 2 * forward.bytes};
    Cost conv = count_traffic(rig, 2 * delta_qkv_width(rig->decoder->shape.delta_heads));
    return measure(rig, "delta_conv", "forward", delta_conv_forward, conv, err) &&
           measure(rig, "delta_rule", "forward", delta_rule_forward, forward, err) &&
           measure(rig, "delta_rule", "backward", delta_rule_backward, backward, err) &&
           measure(rig, "delta_rule", "decode", delta_rule_forward,
                   send_walks(rig, bench->sizes.batch, 1, true), err);
}

bool bench_kernels(const Bench *bench, KernelResults *out, Error *err) {
    const Decoder *decoder = bench->engine->policy.decoder;
    Rig rig = {.bench = bench,
               .device = bench->device,
               .decoder = decoder,
               .results = out,
               .n_pass_tokens = bench->engine->plan.scheduler.batch_tokens,
               .n_group_tokens = bench->options.rollout.group * bench->sizes.length,
               .n_pages = bench->sizes.batch * bench->sizes.context,
               .arena = {.device = bench->device}};
    size_t n_layers = (size_t)decoder->shape.n_layers;
    size_t layer_bytes =
        (size_t)rig.n_pages * (size_t)heads_kv_width(decoder->shape.heads) * rig.device->act_bytes;
    rig.n_kv_layers = (int)MIN(n_layers, MAX(1, MAX_KV_BYTES / layer_bytes));
    Workload workload = bench->engine->plan.workload;
    workload.max_tokens = workload.max_backward_tokens = count_rows(&rig);
    workload.max_sequences = bench->sizes.batch;
    if (decoder_is_recurrent(decoder))
        workload.max_chunks = workload.max_backward_chunks = count_chunks(&rig);
    lay_out(&rig);
    Outputs outputs;
    bool ok = outputs_open(&outputs, bench, err) && outputs_write(&outputs, err) &&
              device_reserve(rig.device, &workload, err) &&
              arena_open(&rig.arena, rig.arena.n_used, "the kernels' operands", err);
    if (ok) lay_out(&rig);
    ok = ok && time_products(&rig, err) && time_attention(&rig, err) && time_delta_net(&rig, err) &&
         time_rows(&rig, err);
    outputs_close(&outputs);
    page_table_destroy(rig.table);
    recurrence_free(&rig.walks);
    arena_close(&rig.arena);
    return ok;
}
