/* lora_reduce.cuh: LoRA's products with a long sum and a result only a few ranks wide. They have
 * too few tiles to fill a GPU, so the sum is split among blocks, whose partial sums are then added
 * in a fixed order. `partials` is scratch memory for those. */
#ifndef KERNELS_CUDA_LORA_REDUCE_CUH
#define KERNELS_CUDA_LORA_REDUCE_CUH
#include "kernels/cuda/tile_product.cuh"

/* Enough `partials` for any result of up to [n_rows, low_width]. */
size_t lora_partials_bytes(int n_rows, int low_width);

/* low [n, low_width] = x A', for `a` [low_width, n_in]. */
void lora_shrink_forward(CudaDevice *cuda, bf16 *low, float *partials, Window x, Window a);
/* One part's columns of dlow = scale dy B, for its columns of `dy` and its rows of `b`. */
void lora_shrink_backward(CudaDevice *cuda, bf16 *dlow, float *partials, Window dy, Window b,
                          const Lora *lora);
/* One part's rows of `db` accumulate scale dy' low, for its columns of `dy` and `low`. */
void lora_gradient_b(CudaDevice *cuda, float *db, float *partials, Window dy, Window low,
                     const Lora *lora);
/* `da` accumulates dlow' x. */
void lora_gradient_a(CudaDevice *cuda, float *da, float *partials, Window x, Window dlow,
                     const Lora *lora);

#endif
