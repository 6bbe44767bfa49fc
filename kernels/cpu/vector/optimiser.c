/* optimiser.c: the gradient's length and the AdamW update. */
#include "kernels/cpu/vector/operations.h"
#include "kernels/formulas.h"

/* Doubles, so that the squares of finite floats cannot overflow. */
static double sum_squares(const float *x, size_t n) {
    double sum = 0.0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < n; i++) sum += (double)x[i] * x[i];
    return sum;
}

/* *norm = sqrt(sum of grads [n] squared). */
static void grad_norm(Device *device, float *norm, const float *grads, size_t n) {
    enum { N_SHARES = 128 }; /* fixed, so that the order of additions is too */
    double sums[N_SHARES], total = 0.0;
#pragma omp parallel for num_threads(cpu_team(device, n / 2))
    for (size_t s = 0; s < N_SHARES; s++) {
        size_t first = n * s / N_SHARES, end = n * (s + 1) / N_SHARES;
        sums[s] = sum_squares(grads + first, end - first);
    }
    for (int s = 0; s < N_SHARES; s++) total += sums[s];
    *norm = (float)sqrt(total);
}

/* With g = grads clip_factor(*norm): adamw_update of params and both moments [n], in place, unless
 * *norm is not finite. */
static void adamw(Device *device, float *params, float *moment1, float *moment2, const float *grads,
                  const float *norm, const AdamW *options, size_t n) {
    if (!isfinite(*norm)) return;
#pragma omp parallel num_threads(cpu_team(device, 2 * n))
    {
        const AdamW settings = *options; /* a copy, which the stores cannot alias */
        float clip = clip_factor(*norm, &settings);
#pragma omp for simd nowait
        for (size_t i = 0; i < n; i++)
            adamw_update(&params[i], &moment1[i], &moment2[i], grads[i] * clip, &settings);
    }
}

static void floats_shift(Device *device, float *to, const float *from, float shift, size_t n) {
#pragma omp parallel for simd num_threads(cpu_team(device, n / 2))
    for (size_t i = 0; i < n; i++) to[i] = from[i] + shift;
}

void ISA(install_optimiser)(Device *device) {
    device->grad_norm = grad_norm;
    device->adamw = adamw;
    device->floats_shift = floats_shift;
}
