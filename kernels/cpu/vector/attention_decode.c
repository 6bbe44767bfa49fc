#include "kernels/cpu/vector/attention_decode.h"

#include "kernels/cpu/vector/attention_weights.h"

/* Scores take up to MAX_QUERIES queries at a time. A sum takes VALUE_KEYS keys, as many as a set of
 * the cache holds, and a strip of their values. */
enum {
    MAX_QUERIES = 4,
    VALUE_KEYS = 8,
    MAX_PAGES = 16,
    STRIP_VECTORS = LANES == 16 ? 4 : 8,
    STRIP = STRIP_VECTORS * LANES,
};

/* Some keys or values, at the job's first head, and those that will be read after them. */
typedef struct {
    const float *now[MAX_PAGES], *next[MAX_PAGES];
} Pages;

/* Moves on. The next are `n` keys, `step` apart, with the last key for any that is past the end. */
ALWAYS_INLINE void pages_advance(Pages *pages, const float *kv, const Attention *attention,
                                 const DecodeJob *job, int first, int step, int n) {
    UNROLLED for (int i = 0; i < n; i++) {
        pages->now[i] = pages->next[i];
        pages->next[i] =
            kv + job->keys[min_int(first + i * step, job->n_keys - 1)] * attention->kv_stride;
    }
}

/* Scores LANES keys, which it transposes in registers. Their scores go `step` apart. */
ALWAYS_INLINE void score_keys(float *scores, size_t stride, size_t step, const float *queries,
                              const Pages *keys, size_t column, int dim, size_t n_queries) {
    Vec sums[MAX_QUERIES] = {0};
    for (int d = 0; d < dim; d += LANES) {
        Vec square[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) square[i] =
            vec_load_8n(keys->now[i] + column + d, dim - d);
        if (d * sizeof(float) % CACHE_LINE_BYTES == 0)
            UNROLLED for (int i = 0; i < LANES; i++) floats_prefetch(keys->next[i] + column + d, 1);
        vec_transpose(square);
        UNROLLED for (int j = 0; j < LANES; j++) {
            if (j >= 8 && d + j >= dim) break;
            UNROLLED for (size_t q = 0; q < n_queries; q++) sums[q] =
                vec_fma(vec_of(queries[q * dim + d + j]), square[j], sums[q]);
        }
    }
    UNROLLED for (size_t q = 0; q < n_queries; q++) UNROLLED for (size_t i = 0; i < LANES; i++)
        scores[q * stride + i * step] = sums[q][i];
}

/* Each lane takes its own run of the keys. Their pages most often ascend, and the hardware fetches
 * several such streams ahead faster than it does one. */
static void score_job(const BlockState *state, const Attention *attention, const DecodeJob *job) {
    int group = group_size(attention->heads), dim = attention->heads.dim;
    int run = ceil_div(job->n_keys, LANES);
    size_t stride = weights_stride(job->n_keys);
    const float *kv = attention->kv + (size_t)job->first_head * dim;
    Pages keys = {0};
    pages_advance(&keys, kv, attention, job, 0, run, LANES);
    for (int i = 0; i < run; i++) {
        pages_advance(&keys, kv, attention, job, i + 1, run, LANES);
        for (size_t h = 0; h < (size_t)job->n_heads; h++) {
            for (int q = 0; q < group; q += MAX_QUERIES) {
                size_t row = h * group + q;
                UNROLLED for (int n = 1; n <= MAX_QUERIES; n++) {
                    if (n == min_int(MAX_QUERIES, group - q))
                        score_keys(state->weights + row * stride + i, stride, run,
                                   state->queries + row * dim, &keys, h * dim, dim, n);
                }
            }
        }
    }
}

/* Goes on with each element's chain of multiply-adds. `width` is that of the last vector. */
ALWAYS_INLINE void add_strip(float *result, const float *weights, const Pages *values, int n,
                             size_t column, int width, size_t n_vectors) {
    Vec sums[STRIP_VECTORS];
    UNROLLED for (size_t v = 0; v < n_vectors; v++) sums[v] =
        vec_load_8n(result + v * LANES, width);
    for (int i = 0; i < n; i++) {
        const float *strip = values->now[i] + column;
        OPAQUE(strip);
        UNROLLED for (size_t v = 0; v < n_vectors; v++) sums[v] =
            vec_fma(vec_of(weights[i]), vec_load_8n(strip + v * LANES, width), sums[v]);
    }
    UNROLLED for (size_t v = 0; v < n_vectors; v++) vec_store_n(result + v * LANES, sums[v], width);
}

static void add_values(const BlockState *state, const Attention *attention, const DecodeJob *job) {
    Heads heads = attention->heads;
    size_t group = group_size(heads), dim = heads.dim, stride = weights_stride(job->n_keys);
    const float *kv = attention->kv + (heads.n_kv + job->first_head) * dim;
    Pages values = {0};
    pages_advance(&values, kv, attention, job, 0, 1, VALUE_KEYS);
    for (int first = 0; first < job->n_keys; first += VALUE_KEYS) {
        int n = min_int(VALUE_KEYS, job->n_keys - first);
        pages_advance(&values, kv, attention, job, first + VALUE_KEYS, 1, VALUE_KEYS);
        for (size_t h = 0; h < (size_t)job->n_heads; h++) {
            for (size_t q = 0; q < group; q++) {
                for (size_t i = q; i < VALUE_KEYS; i += group)
                    floats_prefetch(values.next[i] + h * dim, dim);
                float *result = state->results + (h * group + q) * dim;
                const float *weights = state->weights + (h * group + q) * stride + first;
                int d = 0;
                for (; d + STRIP <= heads.dim; d += STRIP)
                    add_strip(result + d, weights, &values, n, h * dim + d, LANES, STRIP_VECTORS);
                for (; d < heads.dim; d += LANES)
                    add_strip(result + d, weights, &values, n, h * dim + d, heads.dim - d, 1);
            }
        }
    }
}

void decode_forward(const BlockState *state, const Attention *attention, DecodeJob job) {
    Heads heads = attention->heads;
    int n_rows = job.n_heads * group_size(heads);
    size_t column = (size_t)job.first_head * group_size(heads) * heads.dim;
    floats_scale(state->queries,
                 attention->qkv + (size_t)job.token * heads_qkv_width(heads) + column,
                 query_scale(heads), n_rows * heads.dim);
    score_job(state, attention, &job);
    for (int r = 0; r < n_rows; r++) {
        float *scores = state->weights + r * weights_stride(job.n_keys);
        state->sums[r] =
            exponentiate(scores, floats_max(scores, job.n_keys), job.n_keys, job.n_keys);
    }
    memset(state->results, 0, sizeof(float) * n_rows * heads.dim);
    add_values(state, attention, &job);
    float *out = attention->out + (size_t)job.token * heads_query_width(heads) + column;
    for (size_t r = 0; r < (size_t)n_rows; r++)
        floats_scale(out + r * heads.dim, state->results + r * heads.dim, 1.0f / state->sums[r],
                     heads.dim);
}
