/* kernels.c: times single operations of the device. Each call takes the next layer's weights or KV
 * pages, so that they miss the caches as in a real pass. */
#include <stdio.h>

#include "engine/inference/page_table.h"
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
    Act *x, *dy, *y, *dx, *lora_hidden, *kv; /* the first two are only read */
    float *lse, *grads, *logits;
    int32_t *ends;
    PageTable *table;

    /* Of the operation that is being timed: */
    void (*call)(const struct Rig *);
    int n, layer;
    LinearId linear_id;
    PagedBatch batch;
} Rig;

static int count_rows(const Rig *rig) {
    return MAX(MAX(rig->n_pass_tokens, rig->n_group_tokens),
               MAX(rig->bench->sizes.batch, HEAD_ROWS));
}

static void lay_out(Rig *rig) {
    const DecoderShape *shape = &rig->decoder->shape;
    const Adapter *adapter = rig->bench->engine->policy.adapter;
    Arena *arena = &rig->arena;
    int n = count_rows(rig), width = rig->bench->engine->plan.workload.max_width;
    rig->x = noise_acts(arena, n, width);
    rig->dy = noise_acts(arena, n, width);
    rig->y = noise_acts(arena, n, width);
    rig->dx = noise_acts(arena, n, width);
    rig->lora_hidden =
        noise_acts(arena, n, lora_hidden_width(adapter_lora(adapter, 0, LINEAR_QKV)));
    rig->kv = noise_acts(arena, rig->n_pages, rig->n_kv_layers * heads_kv_width(shape->heads));
    rig->lse = ARENA_ARRAY(arena, float, (size_t)n *(size_t)shape->heads.n_query);
    rig->logits =
        ARENA_ARRAY(arena, float, (size_t)HEAD_ROWS *(size_t)round_up(shape->n_vocab, 64));
    rig->ends = ARENA_ARRAY(arena, int32_t, n);
    rig->grads = ARENA_ARRAY(arena, float, adapter->n_params);
    if (rig->grads) rig->device->zero(rig->device, rig->grads, adapter->n_params * sizeof(float));
    page_table_destroy(rig->table);
    rig->table = page_table_create(arena, rig->decoder, rig->bench->sizes.batch);
}

static bool call_on_next_layer(void *user, Error *err) {
    (void)err;
    Rig *rig = user;
    rig->layer = (rig->layer + 1) % rig->decoder->shape.n_layers;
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
    return &rig->decoder->layers[rig->layer].linears[rig->linear_id];
}

static void linear_forward(const Rig *rig) {
    const Lora *lora = adapter_lora(rig->bench->engine->policy.adapter, rig->layer, rig->linear_id);
    rig->device->linear_forward(rig->device, rig->y, rig->lora_hidden, rig->x, NULL,
                                find_linear(rig), lora, rig->n);
}

static void linear_backward(const Rig *rig) {
    const Adapter *adapter = rig->bench->engine->policy.adapter;
    const Lora *lora = adapter_lora(adapter, rig->layer, rig->linear_id);
    rig->device->linear_backward(rig->device, rig->dx, rig->grads + (lora->a - adapter->params),
                                 rig->grads + (lora->b - adapter->params), rig->dy, rig->x,
                                 rig->lora_hidden, find_linear(rig), lora, rig->n);
}

static Cost count_product(const Rig *rig, const Matrix *matrix) {
    double n = rig->n;
    return (Cost){n, 2 * n * matrix->n_in * matrix->n_out,
                  (double)rig->device->matrix_bytes(rig->device, matrix) +
                      n * (matrix->n_in + matrix->n_out) * (double)rig->device->act_bytes};
}

static Cost count_linear(const Rig *rig, int n_lora_products) {
    const Lora *lora = adapter_lora(rig->bench->engine->policy.adapter, 0, rig->linear_id);
    Cost cost = count_product(rig, &find_linear(rig)->weight);
    cost.flops +=
        2.0 * n_lora_products * rig->n * lora->rank * (lora->n_parts * lora->n_in + lora->n_out);
    return cost;
}

static void head_forward_free(const Rig *rig) {
    AllowedTokens allowed_tokens = {
        .n_rows = rig->n, .n_vocab = rig->decoder->shape.n_vocab, .temperature = 1};
    rig->device->head_forward(rig->device, rig->logits, rig->x, &rig->decoder->head,
                              &allowed_tokens);
}

static bool time_products(Rig *rig, Error *err) {
    static const char *const NAMES[N_LINEARS] = {"qkv", "output", "gate_up", "down"};
    for (LinearId linear_id = 0; linear_id < N_LINEARS; linear_id++) {
        rig->linear_id = linear_id;
        rig->n = rig->n_pass_tokens;
        if (!measure(rig, NAMES[linear_id], "forward", linear_forward, count_linear(rig, 1), err) ||
            !measure(rig, NAMES[linear_id], "backward", linear_backward, count_linear(rig, 2), err))
            return false;
        rig->n = rig->bench->sizes.batch;
        if (!measure(rig, NAMES[linear_id], "decode", linear_forward, count_linear(rig, 1), err))
            return false;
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
    size_t first_page = (size_t)(rig->layer % rig->n_kv_layers) * (size_t)rig->n_pages;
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
    size_t layer_bytes = (size_t)rig.n_pages * decoder_page_bytes(decoder) / n_layers;
    rig.n_kv_layers = (int)MIN(n_layers, MAX(1, MAX_KV_BYTES / layer_bytes));
    Workload workload = decoder_workload(decoder, count_rows(&rig), bench->sizes.batch,
                                         bench->engine->policy.adapter->rank);
    lay_out(&rig);
    Outputs outputs;
    bool ok = outputs_open(&outputs, bench, err) && outputs_write(&outputs, err) &&
              device_reserve(rig.device, &workload, err) &&
              arena_open(&rig.arena, rig.arena.n_used, "the kernels' operands", err);
    if (ok) lay_out(&rig);
    ok = ok && time_products(&rig, err) && time_attention(&rig, err) && time_rows(&rig, err);
    outputs_close(&outputs);
    page_table_destroy(rig.table);
    arena_close(&rig.arena);
    return ok;
}
