/* softmax.h: a row of logits, free or constrained, and its distribution. Sampling and scoring share
 * it, so their log-probabilities have the same bits. */
#ifndef KERNELS_CPU_VECTOR_SOFTMAX_H
#define KERNELS_CPU_VECTOR_SOFTMAX_H
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector/arithmetic.h"

/* One row's probabilities. */
typedef struct {
    size_t offset; /* of the row, in `logits` and `dlogits` */
    int n_choices;
    const float *logits;
    const int32_t *ids; /* NULL for a free row */
    float inverse_temperature, max_logit;
    float log_sum; /* of the exponentials of the shifted logits */
    float entropy;
} Softmax;

/* (logit - max_logit) / temperature for choices from `first` on. Lanes past the row's end, and
 * hopeless choices, get a finite value whose exponential is 0. */
ALWAYS_INLINE Vec shifted_logits(const Softmax *row, int first) {
    const float lowest = 2 * EXP_MIN;
    int left = row->n_choices - first;
    Vec shifted =
        (vec_load_n(row->logits + first, left) - row->max_logit) * row->inverse_temperature;
    return vec_keep(vec_max(vec_of(lowest), shifted), left, lowest);
}

static inline Softmax softmax_over(const float *logits, int n_choices, float inverse_temperature) {
    Softmax row = {
        .n_choices = n_choices, .logits = logits, .inverse_temperature = inverse_temperature};
    row.max_logit = floats_max(row.logits, row.n_choices);

    /* Short runs add up in fp32 and the runs in fp64, or a vocabulary's tail would be lost. */
    enum { RUN = 32 * LANES };
    double sum = 0.0, moment = 0.0;
    for (int first = 0; first < row.n_choices; first += RUN) {
        Vec sums = {0}, moments = {0};
        for (int i = first; i < min_int(first + RUN, row.n_choices); i += LANES) {
            Vec shifted = shifted_logits(&row, i), weight = vec_exp(shifted);
            sums += weight;
            moments = vec_fma(weight, shifted, moments);
        }
        sum += vec_sum(sums);
        moment += vec_sum(moments);
    }
    row.log_sum = (float)log(sum);
    row.entropy = (float)(row.log_sum - moment / sum);
    return row;
}

static inline Softmax softmax_of(const float *logits, const AllowedTokens *allowed_tokens, int r,
                                 float temperature) {
    const int32_t *starts = allowed_tokens->starts, *ids = allowed_tokens->ids;
    size_t offset = ids ? (size_t)starts[r] : (size_t)r * logits_stride(allowed_tokens);
    Softmax row =
        softmax_over(logits + offset, ids ? starts[r + 1] - starts[r] : allowed_tokens->n_vocab,
                     temperature > 0.0f ? 1.0f / temperature : 1.0f);
    row.offset = offset;
    row.ids = ids ? ids + offset : NULL;
    return row;
}

static inline float logprob_of(const Softmax *row, int choice) {
    return (row->logits[choice] - row->max_logit) * row->inverse_temperature - row->log_sum;
}

static inline int choices_team(Device *device, const AllowedTokens *allowed_tokens, int n_rows) {
    enum { ROW_CYCLES = 300 };
    int width = allowed_tokens->ids
                    ? allowed_tokens->starts[allowed_tokens->n_rows] / allowed_tokens->n_rows
                    : allowed_tokens->n_vocab;
    return cpu_team(device, (size_t)n_rows * (ROW_CYCLES + 2 * width));
}

#endif
