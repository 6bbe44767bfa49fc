#include "kernels/cpu/vector/attention_block.h"

#include "kernels/cpu/vector/arithmetic.h"
#include "kernels/cpu/vector/gemm.h"

enum { PREFETCH_KEYS = 16 };

static inline int group_size(Heads heads) { return heads.n_query / heads.n_kv; }
static inline float score_scale(Heads heads) { return 1.0f / sqrtf((float)heads.dim); }

/* An odd number of cache lines, so that the rows of a tile fall in different sets. */
static inline size_t weights_stride(int n_keys) { return round_up(n_keys, 32) + 16; }

/* Pages are scattered, so the hardware cannot foresee them. Fetching only as far as the level-2
 * cache keeps more lines in flight. */
ALWAYS_INLINE void prefetch_head(const float *head, int dim) {
    for (size_t at = 0; at < dim * sizeof *head; at += CACHE_LINE_BYTES)
        __builtin_prefetch((const char *)head + at, 0, 2);
}

/* Writes LANES keys as columns of a panel [dim, PANEL], and fetches `later` keys a little at a
 * time, since a burst would stall the work. */
ALWAYS_INLINE void transpose_keys(float *columns, const float *const rows[LANES],
                                  const float *const later[LANES], int dim) {
    for (int d = 0, n_fetched = 0; d < dim; d += LANES) {
        Vec square[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = vec_load_8n(rows[i] + d, dim - d);
        for (; n_fetched < LANES && n_fetched * dim < (d + LANES) * LANES; n_fetched++)
            prefetch_head(later[n_fetched], dim);
        vec_transpose(square);
        UNROLLED for (int i = 0; i < LANES; i++) if (i < 8 || d + i < dim)
            vec_store(columns + (size_t)(d + i) * PANEL, square[i]);
    }
}

/* Turns a row of scores into exp(score - shift), and 0 for masked keys. Returns their sum. */
static inline float exponentiate(float *scores, float shift, int n_visible, int n_keys) {
    Vec sum = {0};
    int i = 0;
    for (; i < n_visible; i += LANES) {
        Vec weight = vec_keep(vec_exp(vec_load(scores + i) - shift), n_visible - i, 0.0f);
        vec_store(scores + i, weight);
        sum += weight;
    }
    for (; i < n_keys; i += LANES) vec_store(scores + i, vec_of(0));
    return vec_sum(sum);
}

/* The backward pass makes the gradients of this many keys at a time, in `results`. */
enum { KEYS_AT_ONCE = 48 };

BlockState block_state_alloc(Bump *bump, Heads heads, int max_keys, bool backward) {
    int n_rows = block_max_tokens(heads) * group_size(heads);
    int n_keys = round_up(max_keys, PANEL);
    BlockState state = {0};
    state.held = bump_alloc(bump, n_keys * sizeof *state.held);
    state.listed = bump_alloc(bump, n_keys * sizeof *state.listed);
    state.keys.panels = bump_floats(bump, n_keys, heads.dim);
    state.values.rows = bump_floats(bump, n_keys, heads.dim);
    state.queries = bump_floats(bump, n_rows, heads.dim);
    state.results = bump_floats(bump, max_int(n_rows, KEYS_AT_ONCE), heads.dim);
    state.weights = bump_floats(bump, n_rows, weights_stride(max_keys));
    state.sums = bump_floats(bump, n_rows, 1);
    if (backward) {
        state.keys.rows = bump_floats(bump, n_keys, heads.dim);
        state.values.panels = bump_floats(bump, n_keys, heads.dim);
        state.douts = bump_floats(bump, n_rows, heads.dim);
        state.dscores = bump_floats(bump, n_rows, weights_stride(max_keys));
        state.inherited = bump_floats(bump, n_keys, 2 * (size_t)heads.dim);
    }
    return state;
}

/* Copies keys [first, first + LANES) of the list, repeating the last key past its end. */
static void gather(Gathered to, const float *from, const Attention *attention, const int32_t *keys,
                   int first, int n_keys) {
    int dim = attention->heads.dim;
    const float *rows[LANES], *later[LANES];
    for (int i = 0; i < LANES; i++) {
        rows[i] = from + keys[min_int(first + i, n_keys - 1)] * attention->kv_stride;
        later[i] =
            from + keys[min_int(first + i + PREFETCH_KEYS, n_keys - 1)] * attention->kv_stride;
        if (!to.panels) prefetch_head(later[i], dim);
        if (to.rows) floats_copy(to.rows + (size_t)(first + i) * dim, rows[i], dim);
    }
    if (to.panels)
        transpose_keys(to.panels + (size_t)(first - first % PANEL) * dim + first % PANEL, rows,
                       later, dim);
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

/* Where a row of a block comes from. */
typedef struct {
    size_t in_qkv, in_out, in_lse;
    int n_visible; /* keys */
} Query;

static Query query_at(const BlockState *state, const Attention *attention, QueryBlock block,
                      int row) {
    Heads heads = attention->heads;
    int group = group_size(heads), index = row / group;
    size_t token = block.first + index, head = state->kv_head * group + row % group;
    return (Query){
        .in_qkv = token * heads_qkv_width(heads) + head * heads.dim,
        .in_out = token * heads_query_width(heads) + head * heads.dim,
        .in_lse = token * heads.n_query + head,
        .n_visible = attention->causal ? block.n_keys - block.n_tokens + index + 1 : block.n_keys,
    };
}

/* scores [rows, keys] = scale vectors gathered' */
static void dot_with_keys(float *scores, const float *vectors, Gathered gathered, float scale,
                          Heads heads, QueryBlock block) {
    for (int first = 0; first < block.n_keys; first += PANEL)
        gemm_run(&(Gemm){.n_rows = block.n_tokens * group_size(heads),
                         .n_columns = min_int(PANEL, round_up(block.n_keys - first, LANES)),
                         .depth = heads.dim,
                         .c = scores + first,
                         .c_stride = weights_stride(block.n_keys),
                         .scale = scale,
                         .a = vectors,
                         .a_stride = heads.dim,
                         .b = gathered.panels + (size_t)first * heads.dim,
                         .b_stride = PANEL});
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

/* Fills `queries`, and `weights` with their scores. */
static void score_block(BlockState *state, const Attention *attention, QueryBlock block) {
    Heads heads = attention->heads;
    int token_width = group_size(heads) * heads.dim;
    for (int t = 0; t < block.n_tokens; t++) {
        Query query = query_at(state, attention, block, t * group_size(heads));
        floats_copy(state->queries + (size_t)t * token_width, attention->qkv + query.in_qkv,
                    token_width);
    }
    dot_with_keys(state->weights, state->queries, state->keys, score_scale(heads), heads, block);
}

void block_forward(BlockState *state, const Attention *attention, QueryBlock block) {
    Heads heads = attention->heads;
    int n_rows = block.n_tokens * group_size(heads);
    score_block(state, attention, block);
    for (int r = 0; r < n_rows; r++) {
        Query query = query_at(state, attention, block, r);
        float *scores = state->weights + r * weights_stride(block.n_keys);
        float largest = floats_max(scores, query.n_visible);
        float sum = exponentiate(scores, largest, query.n_visible, block.n_keys);
        state->sums[r] = sum;
        if (attention->lse) attention->lse[query.in_lse] = largest + logf(sum);
    }
    sum_over_keys(state->results, state->weights, state->values, heads, block);
    for (int r = 0; r < n_rows; r++)
        floats_scale(attention->out + query_at(state, attention, block, r).in_out,
                     state->results + (size_t)r * heads.dim, 1.0f / state->sums[r], heads.dim);
}

/* Fills `douts`, turns `weights` into probabilities, and makes `dscores` the gradient of the
 * unscaled scores: scale p (dout . value - dout . out). */
static void differentiate_scores(BlockState *state, const Attention *attention, QueryBlock block) {
    Heads heads = attention->heads;
    int n_rows = block.n_tokens * group_size(heads);
    float scale = score_scale(heads);
    for (int r = 0; r < n_rows; r++)
        floats_copy(state->douts + (size_t)r * heads.dim,
                    attention->dout + query_at(state, attention, block, r).in_out, heads.dim);
    dot_with_keys(state->dscores, state->douts, state->values, 1.0f, heads, block);
    for (int r = 0; r < n_rows; r++) {
        Query query = query_at(state, attention, block, r);
        float *weights = state->weights + r * weights_stride(block.n_keys);
        float *dscores = state->dscores + r * weights_stride(block.n_keys);
        float mean =
            floats_dot(attention->dout + query.in_out, attention->out + query.in_out, heads.dim);
        exponentiate(weights, attention->lse[query.in_lse], query.n_visible, block.n_keys);
        for (int i = 0; i < block.n_keys; i += LANES)
            vec_store(dscores + i, vec_load(weights + i) * (vec_load(dscores + i) - mean) * scale);
    }
}

typedef enum { KEY, VALUE } Side;

static float *gradient_of(const BlockState *state, const Attention *attention, int token,
                          Side side) {
    Heads heads = attention->heads;
    size_t head = heads.n_query + (side == VALUE ? heads.n_kv : 0) + state->kv_head;
    return attention->dqkv + (size_t)token * heads_qkv_width(heads) + head * heads.dim;
}

static float *inherited_at(const BlockState *state, Heads heads, int position, Side side) {
    return state->inherited + (2 * (size_t)position + side) * heads.dim;
}

/* dK [keys, dim] = dscores' queries, or dV = weights' douts. Overwrites the gradients of the
 * block's own tokens, and adds to earlier ones. */
static void add_kv_gradients(BlockState *state, const Attention *attention, QueryBlock block,
                             int n_inherited, Side side) {
    Heads heads = attention->heads;
    for (int first = 0; first < block.n_keys; first += KEYS_AT_ONCE) {
        int n = min_int(KEYS_AT_ONCE, block.n_keys - first);
        gemm_run(&(Gemm){.n_rows = n,
                         .n_columns = heads.dim,
                         .depth = block.n_tokens * group_size(heads),
                         .c = state->results,
                         .c_stride = heads.dim,
                         .scale = 1.0f,
                         .a = (side == KEY ? state->dscores : state->weights) + first,
                         .a_stride = weights_stride(block.n_keys),
                         .a_transposed = true,
                         .b = side == KEY ? state->queries : state->douts,
                         .b_stride = heads.dim});
        for (int key = first; key < first + n; key++) {
            const float *result = state->results + (size_t)(key - first) * heads.dim;
            float *to = key < n_inherited ? inherited_at(state, heads, key, side)
                                          : gradient_of(state, attention, state->held[key], side);
            if (key < block.n_keys - block.n_tokens)
                floats_add(to, result, 1.0f, heads.dim);
            else
                floats_copy(to, result, heads.dim);
        }
    }
}

void block_backward(BlockState *state, const Attention *attention, QueryBlock block,
                    int n_inherited) {
    Heads heads = attention->heads;
    score_block(state, attention, block);
    differentiate_scores(state, attention, block);
    sum_over_keys(state->results, state->dscores, state->keys, heads, block);
    for (int r = 0; r < block.n_tokens * group_size(heads); r++)
        floats_copy(attention->dqkv + query_at(state, attention, block, r).in_qkv,
                    state->results + (size_t)r * heads.dim, heads.dim);
    add_kv_gradients(state, attention, block, n_inherited, KEY);
    add_kv_gradients(state, attention, block, n_inherited, VALUE);
}

void block_add_inherited(const BlockState *state, const Attention *attention, const int32_t *keys,
                         int n_keys) {
    for (int i = 0; i < n_keys; i++)
        for (Side side = KEY; side <= VALUE; side++)
            floats_add(gradient_of(state, attention, keys[i], side),
                       inherited_at(state, attention->heads, i, side), 1.0f, attention->heads.dim);
}

/* Decode */

/* A query adds up a strip of this many vectors of the values at a time, in registers. */
enum { STRIP_VECTORS = LANES == 16 ? 4 : 8, STRIP = STRIP_VECTORS * LANES };

/* Head `h` of the job's, in the page of key `i`, or of the last key if there is no such one. */
ALWAYS_INLINE const float *key_at(const Attention *attention, const DecodeJob *job, int i, int h) {
    return attention->kv + job->keys[min_int(i, job->n_keys - 1)] * attention->kv_stride +
           (size_t)(job->first_head + h) * attention->heads.dim;
}

/* Scores a panel of keys, from `first` on, for the queries of one KV head. */
static void score_panel(const BlockState *state, const Attention *attention, const DecodeJob *job,
                        int first, int h) {
    Heads heads = attention->heads;
    int n_columns = min_int(PANEL, round_up(job->n_keys - first, LANES)), group = group_size(heads);
    for (int column = 0; column < n_columns; column += LANES) {
        const float *rows[LANES], *later[LANES];
        for (int i = 0; i < LANES; i++) {
            rows[i] = key_at(attention, job, first + column + i, h);
            later[i] = key_at(attention, job, first + column + i + PREFETCH_KEYS, h);
        }
        transpose_keys(state->keys.panels + column, rows, later, heads.dim);
    }
    size_t stride = weights_stride(job->n_keys);
    gemm_run(&(Gemm){.n_rows = group,
                     .n_columns = n_columns,
                     .depth = heads.dim,
                     .c = state->weights + (size_t)h * group * stride + first,
                     .c_stride = stride,
                     .scale = score_scale(heads),
                     .a = attention->qkv + (size_t)job->token * heads_qkv_width(heads) +
                          (size_t)(job->first_head + h) * group * heads.dim,
                     .a_stride = heads.dim,
                     .b = state->keys.panels,
                     .b_stride = PANEL});
}

/* Goes on with each element's chain of multiply-adds, from `column` on. */
ALWAYS_INLINE void add_strip(float *result, const float *weights, const float *const *values, int n,
                             int column, int width, int n_vectors) {
    Vec sums[STRIP_VECTORS];
    UNROLLED for (int v = 0; v < n_vectors; v++) sums[v] =
        vec_load_8n(result + column + (size_t)v * LANES, width);
    for (int i = 0; i < n; i++) {
        UNROLLED for (int v = 0; v < n_vectors; v++) sums[v] =
            vec_fma(vec_of(weights[i]), vec_load_8n(values[i] + column + (size_t)v * LANES, width),
                    sums[v]);
    }
    UNROLLED for (int v = 0; v < n_vectors; v++)
        vec_store_n(result + column + (size_t)v * LANES, sums[v], width);
}

/* Adds the values of LANES keys, from `first` on, to the results of one KV head's queries. */
static void add_values(const BlockState *state, const Attention *attention, const DecodeJob *job,
                       int first, int h) {
    Heads heads = attention->heads;
    int n = min_int(LANES, job->n_keys - first), group = group_size(heads);
    const float *values[LANES];
    for (int i = 0; i < n; i++) values[i] = key_at(attention, job, first + i, heads.n_kv + h);
    for (int r = h * group; r < (h + 1) * group; r++) {
        for (int i = r - h * group; i < n; i += group)
            prefetch_head(key_at(attention, job, first + i + PREFETCH_KEYS, heads.n_kv + h),
                          heads.dim);
        float *result = state->results + (size_t)r * heads.dim;
        const float *weights = state->weights + r * weights_stride(job->n_keys) + first;
        int column = 0;
        for (; column + STRIP <= heads.dim; column += STRIP)
            add_strip(result, weights, values, n, column, LANES, STRIP_VECTORS);
        for (; column < heads.dim; column += LANES)
            add_strip(result, weights, values, n, column, heads.dim - column, 1);
    }
}

void decode_forward(const BlockState *state, const Attention *attention, DecodeJob job) {
    Heads heads = attention->heads;
    int n_rows = job.n_heads * group_size(heads);
    for (int first = 0; first < job.n_keys; first += PANEL)
        for (int h = 0; h < job.n_heads; h++) score_panel(state, attention, &job, first, h);
    for (int r = 0; r < n_rows; r++) {
        float *scores = state->weights + r * weights_stride(job.n_keys);
        state->sums[r] =
            exponentiate(scores, floats_max(scores, job.n_keys), job.n_keys, job.n_keys);
    }
    memset(state->results, 0, sizeof(float) * n_rows * heads.dim);
    for (int first = 0; first < job.n_keys; first += LANES)
        for (int h = 0; h < job.n_heads; h++) add_values(state, attention, &job, first, h);

    float *out = attention->out + (size_t)job.token * heads_query_width(heads) +
                 (size_t)job.first_head * group_size(heads) * heads.dim;
    for (size_t r = 0; r < (size_t)n_rows; r++)
        floats_scale(out + r * heads.dim, state->results + r * heads.dim, 1.0f / state->sums[r],
                     heads.dim);
}
