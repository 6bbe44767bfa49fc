/* blas.cuh: the large products, on row-major arrays. cuBLAS is loaded when a device opens, so the
 * program also starts where it is not installed. */
#ifndef KERNELS_CUDA_BLAS_CUH
#define KERNELS_CUDA_BLAS_CUH
#include "kernels/cuda/context.cuh"

/* Sets cuda->blas, or returns false with the device's failure set. */
bool blas_open(CudaDevice *cuda);
/* Accepts a device on which `blas_open` failed or never ran. */
void blas_close(CudaDevice *cuda);

/* The corner [n_out, n_in] of bf16 weights [.., stride]. All three are multiples of 8. */
struct BlasWeights {
    const void *data;
    int n_out, n_in, stride;
};

/* y [n, n_out] = x W', added to `y` in fp32 if `accumulate`. */
void blas_forward(CudaDevice *cuda, bf16 *y, const bf16 *x, BlasWeights w, int n, bool accumulate);
void blas_forward_fp32(CudaDevice *cuda, float *y, const bf16 *x, BlasWeights w, int n);
/* dx [n, n_in] = dy W, likewise. */
void blas_backward(CudaDevice *cuda, bf16 *dx, const bf16 *dy, BlasWeights w, int n,
                   bool accumulate);
/* dw [n_out, n_in] += dy' x, where `dy` is the first `n_out` columns of [n, dy_stride]. */
void blas_gradient(CudaDevice *cuda, float *dw, const bf16 *dy, int dy_stride, const bf16 *x,
                   int n_out, int n_in, int n);

#endif
