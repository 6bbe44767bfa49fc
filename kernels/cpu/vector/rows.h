/* rows.h: rows of activations, and RMSNorm of one. */
#ifndef KERNELS_CPU_VECTOR_ROWS_H
#define KERNELS_CPU_VECTOR_ROWS_H
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector/arithmetic.h"

/* Operations on rows take about half a cycle an element. */
static inline int row_team(Device *device, int n, size_t width) {
    return cpu_team(device, n * width / 2);
}

static inline float *row_at(const Act *acts, int row, size_t width) {
    return (float *)acts + row * width;
}

static inline float inverse_rms(const float *x, const Norm *norm) {
    return 1.0f / sqrtf(floats_dot(x, x, norm->width) / (float)norm->width + norm->eps);
}

static inline void rmsnorm_row(float *y, const float *x, const Norm *norm) {
    float scale = inverse_rms(x, norm);
    for (int i = 0, left = norm->width; left > 0; i += LANES, left -= LANES)
        vec_store_n(y + i, vec_load_n(x + i, left) * scale * vec_load_n(norm->weight + i, left),
                    left);
}

static inline void rmsnorm_row_backward(float *dx, const float *dy, const float *x,
                                        const Norm *norm, bool accumulate) {
    float scale = inverse_rms(x, norm);
    Vec dot = {0};
    for (int i = 0, left = norm->width; left > 0; i += LANES, left -= LANES) {
        Vec g = vec_load_n(dy + i, left) * vec_load_n(norm->weight + i, left);
        dot = vec_fma(g, vec_load_n(x + i, left), dot);
    }
    float along_x = vec_sum(dot) / (float)norm->width * scale * scale;
    for (int i = 0, left = norm->width; left > 0; i += LANES, left -= LANES) {
        Vec g = vec_load_n(dy + i, left) * vec_load_n(norm->weight + i, left);
        Vec gradient = (g - vec_load_n(x + i, left) * along_x) * scale;
        vec_store_n(dx + i, accumulate ? gradient + vec_load_n(dx + i, left) : gradient, left);
    }
}

/* dweight += dy x / rms(x) */
static inline void rmsnorm_row_gradient(float *dweight, const float *dy, const float *x,
                                        const Norm *norm) {
    float scale = inverse_rms(x, norm);
    for (int i = 0, left = norm->width; left > 0; i += LANES, left -= LANES)
        vec_store_n(dweight + i,
                    vec_fma(vec_load_n(dy + i, left), vec_load_n(x + i, left) * scale,
                            vec_load_n(dweight + i, left)),
                    left);
}

/* A sum over rows, in parts that threads make apart. Their number is fixed, so that the order of
 * additions is too. Part p is rows from share_start(n, p, SUM_PARTS) on. */
enum { SUM_PARTS = 32 };

static inline float *alloc_parts(Bump *bump, int width) {
    float *parts = bump_floats(bump, SUM_PARTS, width);
    if (parts) memset(parts, 0, SUM_PARTS * sizeof *parts * width);
    return parts;
}

static inline void add_parts(float *sum, const float *parts, int width) {
    for (size_t p = 0; p < SUM_PARTS; p++) floats_add(sum, parts + p * width, 1.0f, width);
}

#endif
