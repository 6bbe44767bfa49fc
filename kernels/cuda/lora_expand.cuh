/* lora_expand.cuh: LoRA's products with a short sum and a full-width result. Writing the result is
 * most of their cost, so whatever else a linear layer adds to it is added on the way. */
#ifndef KERNELS_CUDA_LORA_EXPAND_CUH
#define KERNELS_CUDA_LORA_EXPAND_CUH
#include "kernels/cuda/tile_product.cuh"

/* Any may be NULL. `product` and `residual` are shaped as the result, and the latter may be it. */
struct Addends {
    const float *product;
    const bf16 *residual;
    const float *bias;
};

/* y [n, n_out] = scale low B' + addends, part by part, for `b` [n_out, padded rank]. */
void lora_expand_forward(CudaDevice *cuda, bf16 *y, Window lora_hidden, Window b, const Lora *lora,
                         Addends addends);
/* dx [n, n_in] = dlow A. */
void lora_expand_backward(CudaDevice *cuda, bf16 *dx, Window dlora_hidden, Window a);
/* y [n, width] = addends, with the bits that a LoRA of zeros gives. */
void sum_addends(CudaDevice *cuda, bf16 *y, Addends addends, int n, int width);

#endif
