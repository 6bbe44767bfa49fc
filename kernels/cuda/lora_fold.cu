/* lora_fold.cu: LoRA's term as part of the frozen GEMM, whose sum grows by FOLD_COLUMNS terms. The
 * result is then written once, onto the residual, and the term meets the product in fp32.
 *
 * B goes into the scratch columns of the weights anew for each call, so several adapters can take
 * turns on one model. The weights themselves are never written. */
#include "kernels/cuda/linear.cuh"

namespace {

constexpr int FOLD_THREADS = 256, FOLD_VECTORS = FOLD_COLUMNS / VECTOR;
constexpr int HALF_COLUMNS = FOLD_COLUMNS / 2;
static_assert(HALF_COLUMNS == FUSED_MAX_RANK);

/* Each half of an operand's last FOLD_COLUMNS comes from `from`, which may be empty, then zeros. */
struct Fold {
    bf16 *operand;
    int n_rows;
    MatrixView from;
};

} // namespace

/* Overwrites those columns of both operands, whose rows are `stride` apart. The input's halves both
 * get `lora_hidden`. The weights' first half gets scale B, and the second what rounding took from
 * that, so the scale is as exact as in fp32. A thread takes a vector, and blockIdx.y picks the
 * operand. */
static __global__ void fold_kernel(Fold input, Fold weights, int stride, float scale) {
    Fold fold = blockIdx.y ? weights : input;
    size_t row = grid_thread() / FOLD_VECTORS;
    int column = threadIdx.x % FOLD_VECTORS * VECTOR;
    if (row >= static_cast<size_t>(fold.n_rows)) return;
    Vector values = {};
    if (column % HALF_COLUMNS < fold.from.n_columns)
        values = load_floats(fold.from.data + row * fold.from.stride + column % HALF_COLUMNS);
    if (blockIdx.y) values = values * scale;
    if (blockIdx.y && column >= HALF_COLUMNS) {
#pragma unroll
        for (float &value : values.values) value -= __bfloat162float(__float2bfloat16(value));
    }
    store_floats(fold.operand + (row + 1) * stride - FOLD_COLUMNS + column, values);
}

void add_product(CudaDevice *cuda, bf16 *y, const bf16 *x, const bf16 *residual, BlasWeights w,
                 int n) {
    if (y != residual) run_epilogue(cuda, y, {nullptr, residual, nullptr}, n, w.n_out);
    blas_forward(cuda, y, x, w, n, true);
}

void folded_forward(CudaDevice *cuda, bf16 *y, bf16 *folded, const bf16 *residual,
                    const Projection *projection, int n) {
    const Lora *lora = projection->lora;
    BlasWeights w = weights_of(projection);
    w.n_in = w.stride;
    Fold input = {folded, n, hidden_of(projection, n)};
    Fold weights = {static_cast<bf16 *>(projection->linear->weight.data), w.n_out,
                    lora_packed(lora).b};
    dim3 grid(divide_up(std::max(n, w.n_out), FOLD_THREADS / FOLD_VECTORS), 2);
    CUDA_RUN(cuda, fold_kernel, grid, FOLD_THREADS, 0, input, weights, w.stride,
             lora ? lora->scale : 0.0f);
    add_product(cuda, y, folded, residual, w, n);
}
