#include "kernels/cuda/sums.cuh"

/* sums [width] += the rows of parts [n_parts, width], in a fixed order. A warp takes a vector. */
static __global__ void add_parts_kernel(float *sums, const float *parts, int n_parts, int width) {
    size_t column = size_t{blockIdx.x} * VECTOR;
    Vector sum = {};
    for (size_t part = threadIdx.x; part < static_cast<size_t>(n_parts); part += WARP_LANES)
        sum = sum + load_floats(parts + part * width + column);
#pragma unroll
    for (int i = 0; i < VECTOR; i++) sum[i] = over_lanes<Sum>(sum[i]);
    if (threadIdx.x == 0) store_floats(sums + column, load_floats(sums + column) + sum);
}

void add_parts(CudaDevice *cuda, float *sums, const float *parts, int n_parts, int width) {
    CUDA_RUN(cuda, add_parts_kernel, width / VECTOR, WARP_LANES, 0, sums, parts, n_parts, width);
}

/* A block takes a token. */
static __global__ void sum_groups_kernel(bf16 *sums, int stride, const bf16 *all_shares,
                                         Heads heads) {
    size_t token = blockIdx.x;
    int group = heads.n_query / heads.n_kv, width = heads_kv_width(heads), dim = heads.dim;
    for (int i = first_vector(); i < width; i += block_span()) {
        const bf16 *shares = all_shares + (token * width + i / dim * dim) * group + i % dim;
        Vector sum = {};
        for (int member = 0; member < group; member++)
            sum = sum + load_floats(shares + member * dim);
        store_floats(sums + token * stride + i, sum);
    }
}

void sum_groups(CudaDevice *cuda, bf16 *sums, int stride, const bf16 *shares, Heads heads, int n) {
    CUDA_RUN(cuda, sum_groups_kernel, n, row_threads(heads_kv_width(heads), RowTiling::THREADS), 0,
             sums, stride, shares, heads);
}
