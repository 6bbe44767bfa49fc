/* sums.cuh: the second halves of sums that blocks make in parts, so that they need no atomics. */
#ifndef KERNELS_CUDA_SUMS_CUH
#define KERNELS_CUDA_SUMS_CUH
#include "kernels/cuda/threads.cuh"

/* sums [width] += the rows of parts [n_parts, width]. For a sum over a pass's rows, count_sum_parts
 * in sizes.h gives their number. */
void add_parts(CudaDevice *cuda, float *sums, const float *parts, int n_parts, int width);
/* `shares` is [n, 2, n_query, dim]. Each row of `sums` begins with [2, n_kv, dim], which get the
 * sums of each group of heads. */
void sum_groups(CudaDevice *cuda, bf16 *sums, int stride, const bf16 *shares, Heads heads, int n);

#endif
