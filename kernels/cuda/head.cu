/* head.cu: the LM head. Free rows are a cuBLAS GEMM; under constrained decoding a row reads only
 * the head's rows of its allowed tokens. */
#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/threads.cuh"

constexpr int HEAD_WARPS = 8;

/* logits[i] = hidden[r] . head[ids[i]] for row r's allowed tokens i, with hidden [n_rows, width].
 * Overwrites. A block takes a row, and a warp one token at a time. */
static __global__ void constrained_forward_kernel(float *logits, const bf16 *hidden,
                                                  const bf16 *head, AllowedTokens allowed,
                                                  int width) {
    int lane = threadIdx.x % WARP_LANES, warp = threadIdx.x / WARP_LANES;
    hidden += size_t{blockIdx.x} * width;
    int end = allowed.starts[blockIdx.x + 1];
    for (int choice = allowed.starts[blockIdx.x] + warp; choice < end; choice += HEAD_WARPS) {
        const bf16 *weights = head + static_cast<size_t>(allowed.ids[choice]) * width;
        float sum = 0.0f;
#pragma unroll 4
        for (int i = lane * VECTOR; i < width; i += WARP_LANES * VECTOR)
            sum += total(load_floats(hidden + i) * load_floats(weights + i));
        sum = over_lanes<Sum>(sum);
        if (lane == 0) logits[choice] = sum;
    }
}

/* dhidden[r] = the sum of dlogits[i] head[ids[i]] over row r's allowed tokens i. Overwrites. On a
 * RowTiling of dhidden [n_rows, width]. */
static __global__ void constrained_backward_kernel(bf16 *dhidden, const bf16 *dlogits,
                                                   const bf16 *head, AllowedTokens allowed,
                                                   int width) {
    if (tiled_column() >= width) return;
    Vector sum = {};
    int end = allowed.starts[blockIdx.x + 1];
    for (int choice = allowed.starts[blockIdx.x]; choice < end; choice++) {
        const bf16 *weights = head + static_cast<size_t>(allowed.ids[choice]) * width;
        sum = sum + load_floats(weights + tiled_column()) * __bfloat162float(dlogits[choice]);
    }
    store_floats(dhidden + size_t{blockIdx.x} * width + tiled_column(), sum);
}

/* A Matrix is padded far enough for this. */
static BlasWeights free_weights(const Matrix *head, const AllowedTokens *allowed) {
    return {head->data, logits_stride(allowed), head->n_in, matrix_stride(head)};
}

static void head_forward(Device *device, float *logits, const Act *hidden, const Matrix *head,
                         const AllowedTokens *allowed) {
    CudaDevice *cuda = cuda_of(device);
    if (!allowed->ids) {
        blas_forward_fp32(cuda, logits, bf16_of(hidden), free_weights(head, allowed),
                          allowed->n_rows);
        return;
    }
    constexpr int THREADS = HEAD_WARPS * WARP_LANES;
    CUDA_RUN(cuda, constrained_forward_kernel, allowed->n_rows, THREADS, 0, logits, bf16_of(hidden),
             static_cast<const bf16 *>(head->data), *allowed, head->n_in);
}

static void head_backward(Device *device, Act *dhidden, const Act *dlogits, const Matrix *head,
                          const AllowedTokens *allowed) {
    CudaDevice *cuda = cuda_of(device);
    if (!allowed->ids) {
        blas_backward(cuda, bf16_of(dhidden), bf16_of(dlogits), free_weights(head, allowed),
                      allowed->n_rows, false);
        return;
    }
    RowTiling tiling(allowed->n_rows, head->n_in);
    CUDA_RUN(cuda, constrained_backward_kernel, tiling.grid, tiling.block, 0, bf16_of(dhidden),
             bf16_of(dlogits), static_cast<const bf16 *>(head->data), *allowed, head->n_in);
}

void cuda_install_head(Device *device) {
    device->head_forward = head_forward;
    device->head_backward = head_backward;
}
