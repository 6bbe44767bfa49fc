/* optimiser.cu: the gradient's norm, and AdamW with clipping. The norm stays on the device. */
#include "kernels/cuda/threads.cuh"
#include "kernels/formulas.h"

constexpr int THREADS = 256, QUAD = 4;

/* The QUAD elements from `first` on, with zeros from element `n`. */
static __device__ __forceinline__ Floats<QUAD> load_quad(const float *x, size_t first, size_t n) {
    if (first + QUAD <= n) return load_floats<QUAD>(x + first);
    Floats<QUAD> quad;
#pragma unroll
    for (int i = 0; i < QUAD; i++) quad[i] = first + i < n ? x[first + i] : 0.0f;
    return quad;
}

static __device__ __forceinline__ void store_quad(float *x, size_t first, size_t n,
                                                  const Floats<QUAD> &quad) {
    if (first + QUAD <= n) {
        store_floats(x + first, quad);
        return;
    }
#pragma unroll
    for (int i = 0; i < QUAD; i++)
        if (first + i < n) x[first + i] = quad[i];
}

/* block_sums[block] = the sum of grads^2 over the block's share of [n], in a grid-stride loop. In
 * double, so that the square of a large finite gradient stays finite. */
static __global__ void sum_squares_kernel(double *block_sums, const float *grads, size_t n) {
    double sum = 0.0;
    for (size_t first = grid_thread() * QUAD; first < n; first += gridDim.x * THREADS * QUAD) {
        Floats<QUAD> quad = load_quad(grads, first, n);
#pragma unroll
        for (int i = 0; i < QUAD; i++) sum += static_cast<double>(quad[i]) * quad[i];
    }
    sum = over_block<Sum>(sum);
    if (threadIdx.x == 0) block_sums[blockIdx.x] = sum;
}

/* *norm = sqrt(sum of block_sums [n_blocks]), by one block. */
static __global__ void finish_norm_kernel(float *norm, const double *block_sums, int n_blocks) {
    double sum = 0.0;
    for (int i = threadIdx.x; i < n_blocks; i += THREADS) sum += block_sums[i];
    sum = over_block<Sum>(sum);
    if (threadIdx.x == 0) *norm = static_cast<float>(sqrt(sum));
}

/* With g = grads clip_factor(*norm): adamw_update of params and both moments [n], in place, unless
 * *norm is not finite. A thread takes QUAD parameters. */
static __global__ void adamw_kernel(float *params, float *moment1, float *moment2,
                                    const float *grads, const float *norm, AdamW options,
                                    size_t n) {
    size_t first = grid_thread() * QUAD;
    if (first >= n || !(fabsf(*norm) < INFINITY)) return;
    Floats<QUAD> grad = load_quad(grads, first, n) * clip_factor(*norm, &options);
    Floats<QUAD> param = load_quad(params, first, n);
    Floats<QUAD> mean = load_quad(moment1, first, n), square = load_quad(moment2, first, n);
#pragma unroll
    for (int i = 0; i < QUAD; i++) adamw_update(&param[i], &mean[i], &square[i], grad[i], &options);
    store_quad(params, first, n, param);
    store_quad(moment1, first, n, mean);
    store_quad(moment2, first, n, square);
}

static void grad_norm(Device *device, float *norm, const float *grads, size_t n) {
    CudaDevice *cuda = cuda_of(device);
    auto *block_sums = static_cast<double *>(cuda_workspace(cuda, NORM_PARTIALS_BYTES, __func__));
    if (!block_sums) return;
    int n_blocks = std::min<size_t>(divide_up(n, THREADS * QUAD), MAX_NORM_BLOCKS);
    CUDA_RUN(cuda, sum_squares_kernel, n_blocks, THREADS, 0, block_sums, grads, n);
    CUDA_RUN(cuda, finish_norm_kernel, 1, THREADS, 0, norm, block_sums, n_blocks);
}

static void adamw(Device *device, float *params, float *moment1, float *moment2, const float *grads,
                  const float *norm, const AdamW *options, size_t n) {
    unsigned n_blocks = divide_up(n, THREADS * QUAD);
    CUDA_RUN(cuda_of(device), adamw_kernel, n_blocks, THREADS, 0, params, moment1, moment2, grads,
             norm, *options, n);
}

void cuda_install_optimiser(Device *device) {
    device->grad_norm = grad_norm;
    device->adamw = adamw;
}
