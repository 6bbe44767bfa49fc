/* gradients.cu: the gradients of matrices, biases, norms and embeddings, summed in fp32. */
#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/sums.cuh"

constexpr int SCALE_THREADS = 256;

/* parts[block] = the sum of the block's share of the vectors of `dy`. With `x`, each is first
 * multiplied by x and by its scale. On a grid of (parts, tiles of columns). */
static __global__ void column_sums_kernel(float *parts, const bf16 *dy, const bf16 *x,
                                          const float *scales, Strided vectors, int width) {
    if (tiled_column() >= width) return;
    Vector sum = {};
    for (int i = blockIdx.x; i < vectors.n * vectors.n_vectors; i += gridDim.x) {
        size_t at = static_cast<size_t>(i / vectors.n_vectors) * vectors.stride +
                    (i % vectors.n_vectors * width + tiled_column());
        Vector term = load_floats(dy + at);
        sum = sum + (x ? term * load_floats(x + at) * scales[i] : term);
    }
    store_floats(parts + size_t{blockIdx.x} * width + tiled_column(), sum);
}

/* scales[i] = 1 / rms of vector i of `x`. A warp takes a vector. */
static __global__ void inverse_rms_kernel(float *scales, const bf16 *x, Strided vectors,
                                          Norm norm) {
    int i = static_cast<int>(grid_thread() / WARP_LANES);
    if (i >= vectors.n * vectors.n_vectors) return;
    x += static_cast<size_t>(i / vectors.n_vectors) * vectors.stride +
         i % vectors.n_vectors * norm.width;
    float squares = 0.0f;
    for (int at = threadIdx.x % WARP_LANES * VECTOR; at < norm.width; at += WARP_LANES * VECTOR) {
        Vector value = load_floats(x + at);
        squares += total(value * value);
    }
    squares = over_lanes<Sum>(squares);
    if (threadIdx.x % WARP_LANES == 0) scales[i] = rsqrtf(squares / norm.width + norm.eps);
}

/* `x` and `norm` are NULL for a bias. */
static void add_column_sums(Device *device, float *sums, const Act *dy, const Act *x,
                            const Norm *norm, Strided vectors, int width) {
    CudaDevice *cuda = cuda_of(device);
    int n = vectors.n * vectors.n_vectors, n_parts = count_sum_parts(n, width);
    auto *parts = static_cast<float *>(
        cuda_workspace(cuda, column_sums_bytes(n, width), "a vector's gradient"));
    if (!parts) return;
    float *scales = parts + static_cast<size_t>(n_parts) * width;
    if (norm)
        CUDA_RUN(cuda, inverse_rms_kernel, divide_up(n, SCALE_THREADS / WARP_LANES), SCALE_THREADS,
                 0, scales, bf16_of(x), vectors, *norm);
    RowTiling tiling(n_parts, width);
    CUDA_RUN(cuda, column_sums_kernel, tiling.grid, tiling.block, 0, parts, bf16_of(dy), bf16_of(x),
             scales, vectors, width);
    add_parts(cuda, sums, parts, n_parts, width);
}

static void bias_gradient(Device *device, float *dbias, const Act *dy, int n, int width) {
    add_column_sums(device, dbias, dy, nullptr, nullptr, {n, 1, width}, width);
}

static void rmsnorm_gradient(Device *device, float *dweight, const Act *dy, const Act *x,
                             const Norm *norm, Strided vectors) {
    add_column_sums(device, dweight, dy, x, norm, vectors, norm->width);
}

static void matrix_gradient(Device *device, float *dweight, const Act *dy, const Act *x,
                            const Matrix *weight, int n) {
    blas_gradient(cuda_of(device), dweight, bf16_of(dy), weight->n_out, bf16_of(x), weight->n_out,
                  weight->n_in, n);
}

/* Row r of `rows` [.., width], times factors[i], is added to row ids[i] of `table` for each i in
 * [starts[r], starts[r + 1]). With no `starts`, i is r, and the factor 1. A block takes a row. */
static __global__ void scatter_rows_kernel(float *table, const bf16 *rows, const bf16 *factors,
                                           const int32_t *starts, const int32_t *ids, int width) {
    int r = blockIdx.x, end = starts ? starts[r + 1] : r + 1;
    for (int column = threadIdx.x; column < width; column += blockDim.x) {
        float value = __bfloat162float(rows[static_cast<size_t>(r) * width + column]);
        for (int i = starts ? starts[r] : r; i < end; i++)
            atomicAdd(&table[static_cast<size_t>(ids[i]) * width + column],
                      starts ? value * __bfloat162float(factors[i]) : value);
    }
}

static void embedding_gradient(Device *device, float *dtable, const Act *dy, const int32_t *ids,
                               int n, int width) {
    CUDA_RUN(cuda_of(device), scatter_rows_kernel, n, row_threads(width), 0, dtable, bf16_of(dy),
             nullptr, nullptr, ids, width);
}

static void head_gradient(Device *device, float *dhead, const Act *dlogits, const Act *hidden,
                          const Matrix *head, const AllowedTokens *allowed) {
    if (allowed->ids)
        CUDA_RUN(cuda_of(device), scatter_rows_kernel, allowed->n_rows, row_threads(head->n_in), 0,
                 dhead, bf16_of(hidden), bf16_of(dlogits), allowed->starts, allowed->ids,
                 head->n_in);
    else
        blas_gradient(cuda_of(device), dhead, bf16_of(dlogits), logits_stride(allowed),
                      bf16_of(hidden), allowed->n_vocab, head->n_in, allowed->n_rows);
}

void cuda_install_gradients(Device *device) {
    device->matrix_gradient = matrix_gradient;
    device->bias_gradient = bias_gradient;
    device->rmsnorm_gradient = rmsnorm_gradient;
    device->embedding_gradient = embedding_gradient;
    device->head_gradient = head_gradient;
}
