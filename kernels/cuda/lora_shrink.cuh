/* lora_shrink.cuh: all parts of `lora_hidden` or `dlora_hidden` in one kernel, for ranks up to
 * FUSED_MAX_RANK. `partials` is scratch memory of linear_partials_bytes. */
#ifndef KERNELS_CUDA_LORA_SHRINK_CUH
#define KERNELS_CUDA_LORA_SHRINK_CUH
#include "kernels/cuda/strips.cuh"

/* low = x A'. */
void strips_shrink_forward(CudaDevice *cuda, bf16 *lora_hidden, float *partials, Window x,
                           const Lora *lora);
/* normed = rmsnorm(x) and, unless `lora` is NULL, low = normed A'. `normed` is not `x`. */
void strips_shrink_normed(CudaDevice *cuda, bf16 *lora_hidden, bf16 *normed, float *partials,
                          Window x, const Norm *norm, const Lora *lora);
/* dlow = scale dy B. */
void strips_shrink_backward(CudaDevice *cuda, bf16 *dlora_hidden, float *partials, Window dy,
                            const Lora *lora);

#endif
