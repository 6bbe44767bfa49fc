/* linear.cuh: the stages of a linear layer, for the operations that supply their own `lora_hidden`
 * or `dlora_hidden`. */
#ifndef KERNELS_CUDA_LINEAR_CUH
#define KERNELS_CUDA_LINEAR_CUH
#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/tile_product.cuh"

static inline BlasWeights weights_of(const Projection *projection) {
    const Matrix *weight = &projection->linear->weight;
    return {weight->data, weight->n_out, weight->n_in};
}

/* Empty if there is no LoRA. */
static inline Window hidden_of(const Projection *projection, int n) {
    if (!projection->lora) return {};
    return whole_array(bf16_of(projection->lora_hidden), n, lora_hidden_width(projection->lora));
}

/* Each gives NULL, as the device's failure, if the workspace is too small. */

/* For `lora_hidden`'s partial sums, until linear_finish_forward. */
float *linear_forward_partials(CudaDevice *cuda, const Lora *lora, int n);

struct BackwardScratch {
    bf16 *dlora_hidden; /* [n, LORA_MAX_PARTS padded rank] */
    float *partials;
};
/* For Linears of this LoRA's rank, and no wider than it. */
BackwardScratch linear_backward_scratch(CudaDevice *cuda, const Lora *lora, int n);

/* linear_forward, once `lora_hidden` is known. */
void linear_finish_forward(CudaDevice *cuda, bf16 *y, const bf16 *x, const bf16 *residual,
                           const Projection *projection, int n);
/* linear_backward with a LoRA, once `dlora_hidden` is known. */
void linear_finish_backward(CudaDevice *cuda, bf16 *dx, const bf16 *dy, const bf16 *x,
                            BackwardScratch scratch, const Projection *projection, int n);

void cuda_install_mlp(Device *device);

#endif
