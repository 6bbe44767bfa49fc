/* gather.cu: operations that pick rows or add them up: embedding, gathering and pooling. */
#include "kernels/cuda/threads.cuh"

/* y[i] = x[rows[i]], added to y [n, width] if `accumulate`. On a RowTiling. */
static __global__ void gather_forward_kernel(bf16 *y, const bf16 *x, const int32_t *rows, int width,
                                             bool accumulate) {
    if (tiled_column() >= width) return;
    y += size_t{blockIdx.x} * width + tiled_column();
    Vector value = load_floats(x + static_cast<size_t>(rows[blockIdx.x]) * width + tiled_column());
    store_floats(y, accumulate ? value + load_floats(y) : value);
}

/* dx[rows[i]] += dy[i], on a RowTiling of dy [n, width]. The block of the first of several equal
 * `rows` adds them all, so it needs no atomics. */
static __global__ void gather_backward_kernel(bf16 *dx, const bf16 *dy, const int32_t *rows, int n,
                                              int width) {
    int first = blockIdx.x, row = rows[first];
    if (tiled_column() >= width || (first > 0 && rows[first - 1] == row)) return;
    dx += static_cast<size_t>(row) * width + tiled_column();
    Vector sum = load_floats(dx);
    for (int i = first; i < n && rows[i] == row; i++)
        sum = sum + load_floats(dy + static_cast<size_t>(i) * width + tiled_column());
    store_floats(dx, sum);
}

/* y [n_spans, width] = m / |m|, where m is the mean of a span's rows of x. Overwrites. A block
 * takes a span. */
static __global__ void __launch_bounds__(MAX_BLOCK_THREADS)
    pool_forward_kernel(float *y, const bf16 *x, Spans spans, int width) {
    constexpr float MIN_LENGTH = 1e-12f; /* so that a mean of zeros stays zeros */
    int first = spans.firsts[blockIdx.x], end = spans.ends[blockIdx.x];
    y += size_t{blockIdx.x} * width;
    float squares = 0.0f;
    for (int i = first_vector(); i < width; i += block_span()) {
        Vector sum = {};
        for (int row = first; row < end; row++)
            sum = sum + load_floats(x + static_cast<size_t>(row) * width + i);
        Vector mean = sum * (1.0f / (end - first));
        squares += total(mean * mean);
        store_floats(y + i, mean);
    }
    float inverse = 1.0f / fmaxf(sqrtf(over_block<Sum>(squares)), MIN_LENGTH);
    for (int i = first_vector(); i < width; i += block_span())
        store_floats(y + i, load_floats(y + i) * inverse);
}

static void embedding_forward(Device *device, Act *y, const Matrix *table, const int32_t *ids,
                              int n, bool accumulate) {
    RowTiling tiling(n, table->n_in);
    CUDA_RUN(cuda_of(device), gather_forward_kernel, tiling.grid, tiling.block, 0, bf16_of(y),
             static_cast<const bf16 *>(table->data), ids, table->n_in, accumulate);
}

static void gather_forward(Device *device, Act *y, const Act *x, const int32_t *rows, int n,
                           int width) {
    RowTiling tiling(n, width);
    CUDA_RUN(cuda_of(device), gather_forward_kernel, tiling.grid, tiling.block, 0, bf16_of(y),
             bf16_of(x), rows, width, false);
}

static void gather_backward(Device *device, Act *dx, const Act *dy, const int32_t *rows, int n,
                            int width) {
    RowTiling tiling(n, width);
    CUDA_RUN(cuda_of(device), gather_backward_kernel, tiling.grid, tiling.block, 0, bf16_of(dx),
             bf16_of(dy), rows, n, width);
}

static void pool_forward(Device *device, float *y, const Act *x, const Spans *spans, int width) {
    CUDA_RUN(cuda_of(device), pool_forward_kernel, spans->n_spans, row_threads(width), 0, y,
             bf16_of(x), *spans, width);
}

void cuda_install_gather(Device *device) {
    device->embedding_forward = embedding_forward;
    device->gather_forward = gather_forward;
    device->gather_backward = gather_backward;
    device->pool_forward = pool_forward;
}
