/* linear.cu: y [n, n_out] = x W' + bias + scale (x A') B' + residual, and its backward pass. cuBLAS
 * does the frozen GEMMs, and our kernels LoRA's. `lora_hidden` is x A', with no scale.
 *
 * With fusion, a decode layer takes 12 kernels besides attention:
 *
 *     QKV      RMSNorm and shrink; expand; GEMM, which adds to that; RoPE and the KV store
 *     output   shrink; fold (lora_fold.cu); GEMM, which adds to the residual
 *     gate_up  RMSNorm and shrink; GEMM; expand, SwiGLU and down's shrink (mlp.cu)
 *     down     fold; GEMM, as for the output
 */
#include "kernels/cuda/linear.cuh"

#include "kernels/fused.h"

float *linear_forward_partials(CudaDevice *cuda, const Lora *lora, int n) {
    size_t n_bytes = lora ? linear_partials_bytes(n, padded_rank(lora)) : 0;
    return static_cast<float *>(cuda_workspace(cuda, n_bytes, "linear_forward"));
}

BackwardScratch linear_backward_scratch(CudaDevice *cuda, const Lora *lora, int n) {
    size_t n_bytes = linear_backward_bytes(n, std::max(lora->n_in, lora->n_out), padded_rank(lora));
    auto *dlora_hidden = static_cast<bf16 *>(cuda_workspace(cuda, n_bytes, "linear_backward"));
    if (!dlora_hidden) return {};
    return {dlora_hidden, reinterpret_cast<float *>(dlora_hidden +
                                                    linear_dhidden_elements(n, padded_rank(lora)))};
}

/* linear_forward without folding, once `lora_hidden` is known.
 *
 * Early in training LoRA's term is less than half of a bf16 step of the result, and adding it to a
 * rounded value would lose it. So it always meets the product in fp32: within cuBLAS if the layer
 * has no other term, and otherwise in our kernel, along with the residual and the bias. */
static void finish_forward(CudaDevice *cuda, bf16 *y, const bf16 *x, const bf16 *residual,
                           const Projection *projection, int n) {
    const Lora *lora = projection->lora;
    BlasWeights w = weights_of(projection);
    MatrixView lora_hidden = hidden_of(projection, n), b = lora_packed(lora).b;
    if (!residual && !projection->linear->bias) {
        if (lora) lora_expand_forward(cuda, y, lora_hidden, b, lora, {});
        blas_forward(cuda, y, x, w, n, lora != nullptr);
        return;
    }

    auto *product = static_cast<float *>(
        cuda_workspace(cuda, linear_product_bytes(n, w.n_out), "linear_forward"));
    if (!product) return;
    blas_forward_fp32(cuda, product, x, w, n);
    Epilogue epilogue = {product, residual, projection->linear->bias};
    if (lora)
        lora_expand_forward(cuda, y, lora_hidden, b, lora, epilogue);
    else
        run_epilogue(cuda, y, epilogue, n, w.n_out);
}

void linear_finish_backward(CudaDevice *cuda, bf16 *dx, const bf16 *dy, const bf16 *x,
                            BackwardScratch scratch, const Projection *projection, int n) {
    const Lora *lora = projection->lora;
    MatrixView dlora_hidden = view_of(scratch.dlora_hidden, n, lora_hidden_width(lora));
    lora_gradients(cuda, projection, scratch.partials, dy, x, dlora_hidden);
    if (!dx) return;
    lora_expand_backward(cuda, dx, dlora_hidden, lora_packed(lora).a);
    blas_backward(cuda, dx, dy, weights_of(projection), n, true);
}

/* Rows of `x` have no room for `lora_hidden`, so the kernel that reads them makes a copy. */
static void copy_and_fold(CudaDevice *cuda, bf16 *y, const bf16 *x, const bf16 *residual,
                          const Projection *projection, int n) {
    const Lora *lora = projection->lora;
    int padded = padded_rank(lora);
    auto *partials = static_cast<float *>(
        cuda_workspace(cuda, linear_fold_bytes(n, lora->n_in, padded), "linear_forward"));
    if (!partials) return;
    auto *folded =
        reinterpret_cast<bf16 *>(partials + linear_partials_bytes(n, padded) / sizeof(float));
    fused_shrink_forward(cuda, bf16_of(projection->lora_hidden), folded, partials,
                         view_of(x, n, lora->n_in), lora);
    folded_forward(cuda, y, folded, residual, projection, n);
}

static void linear_forward(Device *device, Act *y, Act *lora_hidden, const Act *x,
                           const Act *residual, const Linear *linear, const Lora *lora, int n) {
    CudaDevice *cuda = cuda_of(device);
    Projection projection = {linear, lora, lora_hidden, nullptr, nullptr, nullptr};
    if (residual && folds_linear(device, linear, lora)) {
        if (lora)
            copy_and_fold(cuda, bf16_of(y), bf16_of(x), bf16_of(residual), &projection, n);
        else
            add_product(cuda, bf16_of(y), bf16_of(x), bf16_of(residual), weights_of(&projection),
                        n);
        return;
    }
    if (lora) {
        float *partials = linear_forward_partials(cuda, lora, n);
        if (!partials) return;
        MatrixView input = view_of(bf16_of(x), n, lora->n_in);
        if (fuses_lora(device, lora))
            fused_shrink_forward(cuda, bf16_of(lora_hidden), nullptr, partials, input, lora);
        else
            lora_shrink_forward(cuda, bf16_of(lora_hidden), partials, input, lora);
    }
    finish_forward(cuda, bf16_of(y), bf16_of(x), bf16_of(residual), &projection, n);
}

static void normed_linear_forward(Device *device, Act *y, Act *normed, const Act *x,
                                  const Norm *norm, const Projection *projection, int n) {
    CudaDevice *cuda = cuda_of(device);
    float *partials = linear_forward_partials(cuda, projection->lora, n);
    if (!partials) return;
    fused_shrink_normed(cuda, bf16_of(projection->lora_hidden), bf16_of(normed), partials,
                        view_of(bf16_of(x), n, norm->width), norm, projection->lora);
    finish_forward(cuda, bf16_of(y), bf16_of(normed), nullptr, projection, n);
}

static void linear_backward(Device *device, Act *dx, float *da, float *db, const Act *dy,
                            const Act *x, const Act *lora_hidden, const Linear *linear,
                            const Lora *lora, int n) {
    CudaDevice *cuda = cuda_of(device);
    Projection projection = {linear, lora, const_cast<Act *>(lora_hidden), da, db, nullptr};
    if (!lora) {
        if (dx) blas_backward(cuda, bf16_of(dx), bf16_of(dy), weights_of(&projection), n, false);
        return;
    }
    BackwardScratch scratch = linear_backward_scratch(cuda, lora, n);
    if (!scratch.dlora_hidden) return;
    auto *shrink = fuses_lora(device, lora) ? fused_shrink_backward : lora_shrink_backward;
    shrink(cuda, scratch.dlora_hidden, scratch.partials, view_of(bf16_of(dy), n, lora->n_out),
           lora);
    linear_finish_backward(cuda, bf16_of(dx), bf16_of(dy), bf16_of(x), scratch, &projection, n);
}

void cuda_install_linear(Device *device) {
    device->linear_forward = linear_forward;
    device->normed_linear_forward = normed_linear_forward;
    device->linear_backward = linear_backward;
}
