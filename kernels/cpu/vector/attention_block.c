#include "kernels/cpu/vector/attention_block.h"

#include "kernels/cpu/vector/attention_weights.h"
#include "kernels/cpu/vector/gemm.h"

BlockState block_state_alloc(Bump *bump, Heads heads, int max_keys, bool backward) {
    int n_rows = block_max_tokens(heads) * group_size(heads);
    int n_keys = round_up(max_keys, PANEL);
    BlockState state = {0};
    state.held = bump_alloc(bump, n_keys * sizeof *state.held);
    state.listed = bump_alloc(bump, n_keys * sizeof *state.listed);
    state.keys.panels = bump_floats(bump, n_keys, heads.dim);
    state.values.rows = bump_floats(bump, n_keys, heads.dim);
    state.rows = bump_alloc(bump, n_rows * sizeof *state.rows);
    state.queries = bump_floats(bump, n_rows, heads.dim);
    state.results = bump_floats(bump, n_rows, heads.dim);
    state.weights = bump_floats(bump, n_rows, weights_stride(max_keys));
    state.sums = bump_floats(bump, n_rows, 1);
    if (backward) {
        state.keys.rows = bump_floats(bump, n_keys, heads.dim);
        state.values.panels = bump_floats(bump, n_keys, heads.dim);
        state.douts = bump_floats(bump, n_rows, heads.dim);
        state.dscores = bump_floats(bump, n_rows, weights_stride(max_keys));
        state.dheld = bump_floats(bump, n_keys, 2 * (size_t)heads.dim);
        state.inherited = bump_floats(bump, n_keys, 2 * (size_t)heads.dim);
    }
    return state;
}

/* Copies keys [first, first + LANES) of the list, repeating the last key past its end. */
static void gather(Gathered to, const float *from, const Attention *attention, const int32_t *keys,
                   int first, int n_keys) {
    enum { KEYS_AHEAD = 16 }; /* pages are scattered, so the hardware cannot foresee them */
    int dim = attention->heads.dim;
    const float *rows[LANES];
    for (int i = 0; i < LANES; i++) {
        rows[i] = from + keys[min_int(first + i, n_keys - 1)] * attention->kv_stride;
        int later = keys[min_int(first + i + KEYS_AHEAD, n_keys - 1)];
        floats_prefetch(from + later * attention->kv_stride, dim);
        if (to.rows) floats_copy(to.rows + (size_t)(first + i) * dim, rows[i], dim);
    }
    for (int d = 0; to.panels && d < dim; d += LANES) {
        Vec square[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = vec_load_8n(rows[i] + d, dim - d);
        vec_transpose(square);
        UNROLLED for (int i = 0; i < LANES; i++) if (i < 8 || d + i < dim)
            vec_store(panels_at(to.panels, dim, d + i, first), square[i]);
    }
}

void block_load(BlockState *state, const Attention *attention, int kv_head, const int32_t *keys,
                int n_keys) {
    Heads heads = attention->heads;
    int n_kept = 0, n_comparable = kv_head == state->kv_head ? min_int(state->n_held, n_keys) : 0;
    while (n_kept < n_comparable && state->held[n_kept] == keys[n_kept]) n_kept++;
    if (n_kept == n_keys) return;

    const float *key_head = attention->kv + (size_t)kv_head * heads.dim;
    const float *value_head = key_head + (size_t)heads.n_kv * heads.dim;
    for (int first = n_kept - n_kept % LANES; first < n_keys; first += LANES) {
        gather(state->keys, key_head, attention, keys, first, n_keys);
        gather(state->values, value_head, attention, keys, first, n_keys);
    }
    memcpy(state->held + n_kept, keys + n_kept, (n_keys - n_kept) * sizeof *keys);
    state->kv_head = kv_head;
    state->n_held = n_keys;
}

/* scores [rows, keys] = vectors gathered' */
static void dot_with_keys(float *scores, const float *vectors, Gathered gathered, Heads heads,
                          QueryBlock block) {
    Gemm gemm = {.n_rows = block.n_tokens * group_size(heads),
                 .depth = heads.dim,
                 .c_stride = weights_stride(block.n_keys),
                 .scale = 1.0f,
                 .a = vectors,
                 .a_stride = heads.dim,
                 .b_stride = PANEL};
    for (int first = 0; first < block.n_keys; first += PANEL) {
        gemm.n_columns = min_int(PANEL, round_up(block.n_keys - first, LANES));
        gemm.c = scores + first;
        gemm.b = panels_at(gathered.panels, heads.dim, 0, first);
        gemm_run(&gemm);
    }
}

/* results [rows, dim] = weights gathered */
static void sum_over_keys(float *results, const float *weights, Gathered gathered, Heads heads,
                          QueryBlock block) {
    gemm_run(&(Gemm){.n_rows = block.n_tokens * group_size(heads),
                     .n_columns = heads.dim,
                     .depth = block.n_keys,
                     .c = results,
                     .c_stride = heads.dim,
                     .scale = 1.0f,
                     .a = weights,
                     .a_stride = weights_stride(block.n_keys),
                     .b = gathered.rows,
                     .b_stride = heads.dim});
}

/* Fills `rows` and `queries`, and `weights` with their scores. */
static void score_block(BlockState *state, const Attention *attention, QueryBlock block) {
    Heads heads = attention->heads;
    size_t group = group_size(heads), first_head = state->kv_head * group;
    Query *row = state->rows;
    for (int t = 0; t < block.n_tokens; t++) {
        size_t token = block.first + t;
        for (size_t head = first_head; head < first_head + group; head++)
            *row++ = (Query){
                .in_qkv = token * heads_qkv_width(heads) + head * heads.dim,
                .in_out = token * heads_query_width(heads) + head * heads.dim,
                .in_lse = token * heads.n_query + head,
                .n_visible = block.n_keys - (attention->causal ? block.n_tokens - t - 1 : 0),
            };
        floats_scale(state->queries + t * group * heads.dim,
                     attention->qkv + state->rows[t * group].in_qkv, query_scale(heads),
                     (int)group * heads.dim);
    }
    dot_with_keys(state->weights, state->queries, state->keys, heads, block);
}

void block_forward(BlockState *state, const Attention *attention, QueryBlock block) {
    Heads heads = attention->heads;
    int n_rows = block.n_tokens * group_size(heads);
    score_block(state, attention, block);
    for (int r = 0; r < n_rows; r++) {
        Query query = state->rows[r];
        float *scores = state->weights + r * weights_stride(block.n_keys);
        float largest = floats_max(scores, query.n_visible);
        float sum = exponentiate(scores, largest, query.n_visible, block.n_keys);
        state->sums[r] = sum;
        if (attention->lse) attention->lse[query.in_lse] = largest * (float)M_LN2 + logf(sum);
    }
    sum_over_keys(state->results, state->weights, state->values, heads, block);
    for (int r = 0; r < n_rows; r++)
        floats_scale(attention->out + state->rows[r].in_out, state->results + (size_t)r * heads.dim,
                     1.0f / state->sums[r], heads.dim);
}

/* Fills `douts`, turns `weights` into probabilities, and makes `dscores` the gradient of the scaled
 * scores, in base e: p (dout . value - dout . out). */
static void differentiate_scores(BlockState *state, const Attention *attention, QueryBlock block) {
    Heads heads = attention->heads;
    int n_rows = block.n_tokens * group_size(heads);
    for (int r = 0; r < n_rows; r++)
        floats_copy(state->douts + (size_t)r * heads.dim, attention->dout + state->rows[r].in_out,
                    heads.dim);
    dot_with_keys(state->dscores, state->douts, state->values, heads, block);
    for (int r = 0; r < n_rows; r++) {
        Query query = state->rows[r];
        float *weights = state->weights + r * weights_stride(block.n_keys);
        float *dscores = state->dscores + r * weights_stride(block.n_keys);
        float mean =
            floats_dot(attention->dout + query.in_out, attention->out + query.in_out, heads.dim);
        float lse = attention->lse[query.in_lse];
        for (int i = 0; i < block.n_keys; i += LANES) {
            /* A score is rounded as the largest was for `lse`, so no p exceeds 1. */
            Vec log_p = vec_load(weights + i) * (float)M_LN2 - lse;
            Vec p = vec_keep(weight_of(log_p * (float)M_LOG2E), query.n_visible - i, 0.0f);
            vec_store(weights + i, p);
            vec_store(dscores + i, p * (vec_load(dscores + i) - mean));
        }
    }
}

typedef enum { KEY, VALUE } Side;

/* dK [keys, dim] += dscores' queries, or dV += weights' douts. */
static void add_kv_gradients(BlockState *state, Heads heads, QueryBlock block, Side side) {
    enum { KEYS_AT_ONCE = 80 }; /* whose columns stay in cache for all of `dim` */
    for (int first = 0; first < block.n_keys; first += KEYS_AT_ONCE) {
        float *sums = state->dheld + (2 * (size_t)first + side) * heads.dim;
        gemm_run(&(Gemm){.n_rows = min_int(KEYS_AT_ONCE, block.n_keys - first),
                         .n_columns = heads.dim,
                         .depth = block.n_tokens * group_size(heads),
                         .c = sums,
                         .c_stride = 2 * (size_t)heads.dim,
                         .addend = sums,
                         .scale = 1.0f,
                         .a = (side == KEY ? state->dscores : state->weights) + first,
                         .a_stride = weights_stride(block.n_keys),
                         .a_transposed = true,
                         .b = side == KEY ? state->queries : state->douts,
                         .b_stride = heads.dim});
    }
}

void block_backward(BlockState *state, const Attention *attention, QueryBlock block) {
    Heads heads = attention->heads;
    score_block(state, attention, block);
    differentiate_scores(state, attention, block);
    sum_over_keys(state->results, state->dscores, state->keys, heads, block);
    for (int r = 0; r < block.n_tokens * group_size(heads); r++)
        floats_scale(attention->dqkv + state->rows[r].in_qkv,
                     state->results + (size_t)r * heads.dim, score_scale(heads), heads.dim);
    add_kv_gradients(state, heads, block, KEY);
    add_kv_gradients(state, heads, block, VALUE);
}

static float *gradient_of(const BlockState *state, const Attention *attention, int token,
                          Side side) {
    Heads heads = attention->heads;
    size_t head = heads.n_query + (side == VALUE ? heads.n_kv : 0) + state->kv_head;
    return attention->dqkv + (size_t)token * heads_qkv_width(heads) + head * heads.dim;
}

void block_retire(BlockState *state, const Attention *attention, int first, int end,
                  int n_inherited) {
    int dim = attention->heads.dim;
    for (int key = first; key < end; key++) {
        for (Side side = KEY; side <= VALUE; side++) {
            size_t at = (2 * (size_t)key + side) * dim;
            float *to = key < n_inherited ? state->inherited + at
                                          : gradient_of(state, attention, state->held[key], side);
            /* The queries were scaled for base 2. */
            floats_scale(to, state->dheld + at, side == KEY ? (float)M_LN2 : 1.0f, dim);
            memset(state->dheld + at, 0, dim * sizeof *to);
        }
    }
}

void block_add_inherited(const BlockState *state, const Attention *attention, const int32_t *keys,
                         int n_keys) {
    int dim = attention->heads.dim;
    for (int i = 0; i < n_keys; i++)
        for (Side side = KEY; side <= VALUE; side++)
            floats_add(gradient_of(state, attention, keys[i], side),
                       state->inherited + (2 * (size_t)i + side) * dim, 1.0f, dim);
}
