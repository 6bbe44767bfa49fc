/* attention_weights.h: a query's softmax over its keys. Blocks and decoding share it, so their
 * results have the same bits. Scores are in base 2, which makes their exponentials cheaper. */
#ifndef KERNELS_CPU_VECTOR_ATTENTION_WEIGHTS_H
#define KERNELS_CPU_VECTOR_ATTENTION_WEIGHTS_H
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector/arithmetic.h"

static inline int group_size(Heads heads) { return heads.n_query / heads.n_kv; }
static inline float score_scale(Heads heads) { return 1.0f / sqrtf((float)heads.dim); }

/* Queries are multiplied by this before they meet the keys. */
static inline float query_scale(Heads heads) { return (float)M_LOG2E * score_scale(heads); }

/* An odd number of cache lines, so that the rows of a tile fall in different sets. */
static inline size_t weights_stride(int n_keys) { return round_up(n_keys, 32) + 16; }

/* 2^x for x <= 0, within 3e-7, by a minimax polynomial. It is 0 from 2^-115 down, so that
 * products of weights are seldom subnormal and slow: the power of two is made 2^12 too small, which
 * takes it to 0 there, and the polynomial makes up for that. */
ALWAYS_INLINE Vec weight_of(Vec x) {
    static const float SERIES[] = {0x1p12f * 0.00132647273f, 0x1p12f * 0.00967151299f,
                                   0x1p12f * 0.0555073358f,  0x1p12f * 0.240222424f,
                                   0x1p12f * 0.693147004f,   0x1p12f};
    /* Adding this rounds to an integer and leaves it, plus the exponent's bias, in the low bits. */
    const float lowest = -115, rounder = 0x1.8p23f - lowest;
    Vec bounded = vec_max(vec_of(lowest), x), rounded = bounded + rounder;
    return vec_polynomial(bounded - (rounded - rounder), SERIES, 6) * (Vec)((VecBits)rounded << 23);
}

/* Turns a row of scores into 2^(score - shift), and 0 for masked keys. Returns their sum. */
static inline float exponentiate(float *scores, float shift, int n_visible, int n_keys) {
    Vec sum = {0};
    int i = 0;
    _Pragma("GCC unroll 4") for (; i + LANES <= n_visible; i += LANES) {
        Vec weight = weight_of(vec_load(scores + i) - shift);
        vec_store(scores + i, weight);
        sum += weight;
    }
    for (; i < n_keys; i += LANES) {
        Vec weight = vec_keep(weight_of(vec_load(scores + i) - shift), n_visible - i, 0.0f);
        vec_store(scores + i, weight);
        sum += weight;
    }
    return vec_sum(sum);
}

#endif
