/* lora_reduce.cuh: LoRA's products with a long sum and a result only a few ranks wide. They have
 * too few tiles to fill a GPU, so the sum is split among blocks, whose partial sums are then added
 * in a fixed order. `partials` is scratch memory for those. */
#ifndef KERNELS_CUDA_LORA_REDUCE_CUH
#define KERNELS_CUDA_LORA_REDUCE_CUH
#include "kernels/cuda/lora_packed.cuh"

/* low = x A', and dlow = scale dy B, at any rank. */
void lora_shrink_forward(CudaDevice *cuda, bf16 *lora_hidden, float *partials, Window x,
                         const Lora *lora);
void lora_shrink_backward(CudaDevice *cuda, bf16 *dlora_hidden, float *partials, Window dy,
                          const Lora *lora);
/* `da` accumulates dlow' x, and `db` scale dy' low, part by part. */
void lora_gradients(CudaDevice *cuda, const Projection *projection, float *partials, const bf16 *dy,
                    const bf16 *x, Window dlora_hidden);

#endif
