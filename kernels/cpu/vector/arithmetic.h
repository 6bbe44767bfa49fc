/* arithmetic.h: the exponential, and the loops over arrays that several kernels share. */
#ifndef KERNELS_CPU_VECTOR_ARITHMETIC_H
#define KERNELS_CPU_VECTOR_ARITHMETIC_H
#include <math.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector/simd.h"

/* vec_exp gives 0 below this, so that products of its results are seldom subnormal and slow. */
#define EXP_MIN (-80.0f)
#define EXP_MAX 88.0f

/* `coefficients` start with the highest power's. */
ALWAYS_INLINE Vec vec_polynomial(Vec x, const float *coefficients, int n) {
    Vec sum = vec_of(coefficients[0]);
    UNROLLED for (int i = 1; i < n; i++) sum = vec_fma(sum, x, vec_of(coefficients[i]));
    return sum;
}

/* e^x = 2^n e^r with |r| <= ln(2) / 2, where Taylor's series to r^7 is within 1e-8. */
ALWAYS_INLINE Vec vec_exp(Vec x) {
    static const float TAYLOR[] = {1.0f / 5040, 1.0f / 720, 1.0f / 120, 1.0f / 24,
                                   1.0f / 6,    1.0f / 2,   1.0f,       1.0f};
    const float ln2_high = 0x1.62e4p-1f, ln2_low = (float)(M_LN2 - 0x1.62e4p-1);
    /* Adding this rounds to an integer and leaves it, plus the exponent's bias, in the low bits. */
    const float rounder = 0x1.8p23f + 127;
    Vec bounded = vec_min(vec_of(EXP_MAX), vec_max(vec_of(EXP_MIN), x));
    Vec rounded = vec_fma(bounded, vec_of((float)M_LOG2E), vec_of(rounder));
    Vec n = rounded - rounder;
    Vec r = vec_fma(n, vec_of(-ln2_low), vec_fma(n, vec_of(-ln2_high), bounded));
    Vec result = vec_polynomial(r, TAYLOR, 8) * (Vec)((VecBits)rounded << 23);
    return vec_select(x < EXP_MIN, vec_of(0), result);
}

ALWAYS_INLINE Vec vec_sigmoid(Vec x) {
    return 1.0f / (1.0f + vec_exp(vec_min(vec_of(-EXP_MIN), -x)));
}

/* The derivative of x sigmoid(x). */
ALWAYS_INLINE Vec vec_silu_slope(Vec x, Vec sigmoid) {
    return sigmoid * (1.0f + x * (1.0f - sigmoid));
}

static inline float floats_dot(const float *a, const float *b, int n) {
    Vec sum = {0};
    for (int i = 0; i < n; i += LANES)
        sum = vec_fma(vec_load_n(a + i, n - i), vec_load_n(b + i, n - i), sum);
    return vec_sum(sum);
}

/* Skips NaNs. */
static inline float floats_max(const float *x, int n) {
    enum { CHAINS = 4 };
    Vec chains[CHAINS];
    UNROLLED for (int c = 0; c < CHAINS; c++) chains[c] = vec_of(-INFINITY);
    int i = 0;
    for (; i + CHAINS * LANES <= n; i += CHAINS * LANES)
        UNROLLED for (size_t c = 0; c < CHAINS; c++) chains[c] =
            vec_max(vec_load(x + i + c * LANES), chains[c]);
    Vec largest = vec_max(vec_max(chains[0], chains[1]), vec_max(chains[2], chains[3]));
    for (; i < n; i += LANES)
        largest = vec_max(vec_keep(vec_load_n(x + i, n - i), n - i, -INFINITY), largest);
    return vec_largest(largest);
}

/* Fetching only as far as the level-2 cache keeps more lines in flight. */
ALWAYS_INLINE void floats_prefetch(const float *x, size_t n) {
    for (size_t i = 0; i < n; i += CACHE_LINE_BYTES / sizeof *x) __builtin_prefetch(x + i, 0, 2);
}

/* y = scale x */
static inline void floats_scale(float *y, const float *x, float scale, int n) {
    for (int i = 0; i < n; i += LANES) vec_store_n(y + i, vec_load_n(x + i, n - i) * scale, n - i);
}

static inline void floats_copy(float *y, const float *x, int n) { floats_scale(y, x, 1.0f, n); }

/* y += scale x */
static inline void floats_add(float *y, const float *x, float scale, int n) {
    for (int i = 0; i < n; i += LANES) {
        Vec sum = vec_fma(vec_load_n(x + i, n - i), vec_of(scale), vec_load_n(y + i, n - i));
        vec_store_n(y + i, sum, n - i);
    }
}

/* Transposes `from` [n_rows, n_columns], padding the rows of `to` with zeros to a multiple of
 * LANES. */
static inline void floats_transpose(float *to, size_t to_stride, const float *from,
                                    size_t from_stride, int n_rows, int n_columns) {
    for (int row = 0; row < n_rows; row += LANES) {
        for (int column = 0; column < n_columns; column += LANES) {
            int left = n_columns - column;
            Vec square[LANES];
            UNROLLED for (int i = 0; i < LANES; i++) square[i] =
                row + i < n_rows ? vec_load_n(from + (row + i) * from_stride + column, left)
                                 : vec_of(0);
            vec_transpose(square);
            UNROLLED for (int i = 0; i < LANES; i++) if (i < left)
                vec_store(to + (column + i) * to_stride + row, square[i]);
        }
    }
}

#endif
