/* threads.cuh: how kernels are launched over rows, and how their threads combine values. */
#ifndef KERNELS_CUDA_THREADS_CUH
#define KERNELS_CUDA_THREADS_CUH
#include <algorithm>
#include <type_traits>

#include "kernels/cuda/context.cuh"
#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/vectors.cuh"

/* Launches on the device's stream, and checks the launch. */
#define CUDA_RUN(cuda, kernel, grid, block, shared_bytes, ...)                                     \
    do {                                                                                           \
        LAUNCH(kernel, grid, block, shared_bytes, (cuda)->stream, __VA_ARGS__);                    \
        cuda_check(cuda, cudaGetLastError(), #kernel);                                             \
    } while (0)

constexpr int WARP_LANES = 32;
constexpr int MAX_BLOCK_THREADS = 1024;
constexpr size_t MAX_SHARED_BYTES = 99 << 10; /* of a block, on sm_86, sm_89 and sm_120 */
/* And of each of two blocks on a multiprocessor there. */
constexpr size_t PAIRED_SHARED_BYTES = (MAX_SHARED_BYTES - RESERVED_SHARED_BYTES) / 2;

/* Lets `kernel` have more than the default 48 KB of dynamic shared memory. */
template <typename Kernel> bool allow_shared(CudaDevice *cuda, Kernel *kernel, int n_bytes) {
    return cuda_check(
        cuda, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, n_bytes),
        "a kernel's shared memory");
}

template <typename T> KERNEL_INLINE constexpr T divide_up(T n, int divisor) {
    return (n + divisor - 1) / divisor;
}

/* Whole warps with a thread for each vector of a row, up to `limit` threads. */
static inline int row_threads(int width, int limit = MAX_BLOCK_THREADS) {
    return std::min(round_up(divide_up(width, VECTOR), WARP_LANES), limit);
}

/* Where one block takes a whole row, a thread's first column and the step to its next. */
static __device__ __forceinline__ int first_vector() { return threadIdx.x * VECTOR; }
static __device__ __forceinline__ int block_span() { return blockDim.x * VECTOR; }

/* A thread for each vector of [n_rows, width]: that at `tiled_column` of row blockIdx.x. */
struct RowTiling {
    dim3 grid, block;
    RowTiling(int n_rows, int width)
        : grid(n_rows, divide_up(width, VECTOR * THREADS)), block(row_threads(width, THREADS)) {}
    static constexpr int THREADS = 128;
};

/* It may lie beyond the row. */
static __device__ __forceinline__ int tiled_column() {
    return (blockIdx.y * blockDim.x + threadIdx.x) * VECTOR;
}

static __device__ __forceinline__ size_t grid_thread() {
    return size_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

struct Sum {
    template <typename T> static __device__ T of(T a, T b) { return a + b; }
};
struct Least {
    template <typename T> static __device__ T of(T a, T b) { return b < a ? b : a; }
};
struct Greatest {
    template <typename T> static __device__ T of(T a, T b) { return b > a ? b : a; }
};

/* Combines `value` over each aligned group of `n_lanes`, a power of two. The whole warp calls it,
 * and each lane gets its group's result. */
template <typename Combine, typename T>
static __device__ __forceinline__ T over_lanes(T value, int n_lanes = WARP_LANES) {
    for (int distance = n_lanes / 2; distance > 0; distance /= 2)
        value = Combine::of(value, __shfl_xor_sync(0xffffffffU, value, distance));
    return value;
}

/* The same over a block of whole warps. */
template <typename Combine, typename T> static __device__ __forceinline__ T over_block(T value) {
    __shared__ T of_warps[MAX_BLOCK_THREADS / WARP_LANES];
    value = over_lanes<Combine>(value);
    if (threadIdx.x % WARP_LANES == 0) of_warps[threadIdx.x / WARP_LANES] = value;
    __syncthreads();
    value = of_warps[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP_LANES; warp++)
        value = Combine::of(value, of_warps[warp]);
    __syncthreads(); /* the next call writes `of_warps` again */
    return value;
}

#endif
