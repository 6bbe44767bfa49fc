/* fused.h: the fused operations of device.h on any device. Each runs the device's own where it
 * can, and otherwise the separate operations that define it. */
#ifndef KERNELS_FUSED_H
#define KERNELS_FUSED_H
#include "kernels/device.h"

static inline bool fuses_lora(const Device *device, const Lora *lora) {
    return device->uses.fusion && (!lora || lora->rank <= FUSED_MAX_RANK);
}

/* Whether the LoRA's term and a residual both join the Linear's own product. */
static inline bool folds_linear(const Device *device, const Linear *linear, const Lora *lora) {
    return fuses_lora(device, lora) && linear->weight.folds;
}

static inline bool fuses_mlp(const Device *device, const Mlp *mlp) {
    return folds_linear(device, mlp->down.linear, mlp->down.lora) && !mlp->gate_up.linear->bias;
}

static inline void projection_forward(Device *device, Act *y, const Act *x, const Act *residual,
                                      const Projection *projection, int n) {
    device->linear_forward(device, y, projection->lora_hidden, x, residual, projection->linear,
                           projection->lora, n);
}

static inline void projection_backward(Device *device, Act *dx, const Act *dy, const Act *x,
                                       const Projection *projection, int n) {
    device->linear_backward(device, dx, projection->da, projection->db, dy, x,
                            projection->lora_hidden, projection->linear, projection->lora, n);
    if (!projection->dweight) return;
    const Matrix *weight = &projection->linear->weight;
    float *dbias = projection->dweight + (size_t)weight->n_out * (size_t)weight->n_in;
    device->matrix_gradient(device, projection->dweight, dy, x, weight, n);
    if (projection->linear->bias) device->bias_gradient(device, dbias, dy, n, weight->n_out);
}

/* `dx` accumulates, and so does `dweight`, unless it is NULL. */
static inline void norm_backward(Device *device, Act *dx, float *dweight, const Act *dy,
                                 const Act *x, const Norm *norm, int n) {
    Strided rows = {n, 1, norm->width};
    if (dweight) device->rmsnorm_gradient(device, dweight, dy, x, norm, rows);
    device->rmsnorm_backward(device, dx, dy, x, norm, n);
}

static inline void fused_normed_linear_forward(Device *device, Act *y, Act *normed, const Act *x,
                                               const Norm *norm, const Projection *projection,
                                               int n) {
    if (fuses_lora(device, projection->lora)) {
        device->normed_linear_forward(device, y, normed, x, norm, projection, n);
        return;
    }
    device->rmsnorm_forward(device, normed, x, norm, n);
    projection_forward(device, y, normed, NULL, projection, n);
}

static inline void fused_rope_store(Device *device, Act *kv, Act *qkv, const int32_t *positions,
                                    const int32_t *pages, const Rope *rope, int n) {
    if (device->uses.fusion) {
        device->rope_store(device, kv, qkv, positions, pages, rope, n);
        return;
    }
    device->rope_forward(device, qkv, qkv, positions, rope, n);
    device->kv_store(device, kv, qkv, pages, rope->heads, n);
}

/* Here and going back, the Linears may have biases. */
static inline void fused_mlp_forward(Device *device, Act *y, const Act *x, const Mlp *mlp, int n) {
    if (fuses_mlp(device, mlp)) {
        device->mlp_forward(device, y, x, mlp, n);
        return;
    }
    fused_normed_linear_forward(device, mlp->inner, mlp->normed, x, mlp->norm, &mlp->gate_up, n);
    if (!y) return;
    device->swiglu_forward(device, mlp->gated, mlp->inner, n, mlp->down.linear->weight.n_in);
    projection_forward(device, y, mlp->gated, x, &mlp->down, n);
}

static inline void fused_mlp_backward(Device *device, Act *dx, const Act *x, const Mlp *mlp,
                                      int n) {
    if (mlp->down.lora && fuses_mlp(device, mlp)) {
        device->mlp_backward(device, dx, x, mlp, n);
        return;
    }
    int width = mlp->down.linear->weight.n_in;
    device->swiglu_forward(device, mlp->gated, mlp->inner, n, width);
    projection_backward(device, mlp->dgated, dx, mlp->gated, &mlp->down, n);
    device->swiglu_backward(device, mlp->dinner, mlp->dgated, mlp->inner, n, width);
    device->rmsnorm_forward(device, mlp->normed, x, mlp->norm, n);
    projection_backward(device, mlp->dnormed, mlp->dinner, mlp->normed, &mlp->gate_up, n);
    norm_backward(device, dx, mlp->dnorm, mlp->dnormed, x, mlp->norm, n);
}

#endif
