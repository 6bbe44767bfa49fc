/* lora_expand.cu: LoRA's GEMMs with a short sum and a full-width result. Writing the result is most
 * of their cost, so whatever else a linear layer adds to it is fused into the epilogue. */
#include "kernels/cuda/linear.cuh"

namespace {

constexpr int WIDTH = 128, DEPTH = 32, N_STAGES = 2, ROW_VECTORS = WIDTH / VECTOR;
/* Sums pass through shared memory to become whole vectors. The padding spreads the rows that a
 * half-warp writes over all banks. */
constexpr int SUMS_STRIDE = WIDTH + 8;

template <KAxis Q> using Gemm = BlockGemm<KAxis::COLUMNS, Q, WIDTH, DEPTH, N_STAGES>;

template <KAxis Q>
constexpr size_t SHARED_BYTES = std::max(Gemm<Q>::SHARED_BYTES,
                                         sizeof(float) * TILE_ROWS * SUMS_STRIDE);

struct Result {
    bf16 *data;
    int n_rows, width;
    float scale;
    Epilogue epilogue;

    __device__ size_t offset(int row, int column) const {
        return static_cast<size_t>(row) * width + column;
    }

    /* Adds the epilogue to N vectors of one column, STEP rows apart, and stores those within the
     * result. The first is within it, and stands in for the others' loads if they are not. So one
     * array's loads have no branch between them, and are in flight together. The residual may be
     * the result, so no load could pass a store, and the stores come last. */
    template <int STEP, int N>
    __device__ __forceinline__ void write(Vector (&values)[N], int first_row, int column) const {
        auto add_rows = [&](const auto *array) {
            if (!array) return;
#pragma unroll
            for (int i = 0; i < N; i++) {
                int row = first_row + i * STEP;
                values[i] =
                    values[i] + load_floats(array + offset(row < n_rows ? row : first_row, column));
            }
        };
        add_rows(epilogue.product);
        add_rows(epilogue.residual);
        if (epilogue.bias) {
            Vector bias = load_floats(epilogue.bias + column);
#pragma unroll
            for (Vector &value : values) value = value + bias;
        }
#pragma unroll
        for (int i = 0; i < N; i++)
            if (first_row + i * STEP < n_rows)
                store_floats(data + offset(first_row + i * STEP, column), values[i]);
    }
};

/* Unused parts have width 0. */
struct Parts {
    int widths[LORA_MAX_PARTS];
};

} // namespace

/* Writes a thread's vectors of the tile: those in one `column` of the result, whose sums start at
 * `sums`. */
static __device__ __forceinline__ void write_column(const Result &result, const float *sums,
                                                    int column) {
    constexpr int ROWS_AT_ONCE = TILE_THREADS / ROW_VECTORS, N_PASSES = TILE_ROWS / ROWS_AT_ONCE;
    int first = threadIdx.x / ROW_VECTORS, first_row = blockIdx.x * TILE_ROWS + first;
    if (first_row >= result.n_rows) return;
    Vector values[N_PASSES];
#pragma unroll
    for (int pass = 0; pass < N_PASSES; pass++)
        values[pass] =
            load_floats(sums + (first + pass * ROWS_AT_ONCE) * SUMS_STRIDE) * result.scale;
    result.write<ROWS_AT_ONCE>(values, first_row, column);
}

/* Computes the tile at row blockIdx.x TILE_ROWS and column `first_j` of the product of `p` and `q`,
 * which is columns [first_column, end_column) of the result. */
template <KAxis Q>
static __device__ __forceinline__ void expand_tile(void *shared, const Result &result,
                                                   const MatrixView &p, const MatrixView &q,
                                                   int first_j, int first_column, int end_column) {
    Gemm<Q> product;
    product.accumulate(static_cast<typename Gemm<Q>::Stage *>(shared), p, q, blockIdx.x * TILE_ROWS,
                       first_j, 0, divide_up(p.n_columns, DEPTH));
    __syncthreads(); /* the sums replace the operands */
    auto *sums = static_cast<float *>(shared);
    product.store(sums, SUMS_STRIDE);
    __syncthreads();
    int j = threadIdx.x % ROW_VECTORS * VECTOR, column = first_column + first_j + j;
    if (column < end_column) write_column(result, sums + j, column);
}

/* result [n, n_out] = scale lora_hidden b' + epilogue, each part from its own columns of
 * `lora_hidden` and rows of b [n_out, padded rank]. Overwrites. A block takes a [TILE_ROWS, WIDTH]
 * tile, and a warp 16 of its rows; blockIdx.y counts through each part's tiles in turn. */
static __global__ void __launch_bounds__(TILE_THREADS)
    expand_forward_kernel(Result result, MatrixView lora_hidden, MatrixView b, Parts parts) {
    DYNAMIC_SHARED(char, shared);
    int part = 0, first_column = 0, width = parts.widths[0], first_j = blockIdx.y * WIDTH;
#pragma unroll
    for (int next = 1; next < LORA_MAX_PARTS; next++) {
        if (first_j < width) break;
        first_j -= round_up(width, WIDTH);
        first_column += width;
        width = parts.widths[next];
        part = next;
    }
    expand_tile<KAxis::COLUMNS>(
        shared, result, view_columns(lora_hidden, part * b.n_columns, b.n_columns),
        view_rows(b, first_column, width), first_j, first_column, first_column + width);
}

/* result [n, n_in] = dlora_hidden [n, hidden_width] a [hidden_width, n_in]. Overwrites. A block
 * takes a [TILE_ROWS, WIDTH] tile. */
static __global__ void __launch_bounds__(TILE_THREADS)
    expand_backward_kernel(Result result, MatrixView dlora_hidden, MatrixView a) {
    DYNAMIC_SHARED(char, shared);
    expand_tile<KAxis::ROWS>(shared, result, dlora_hidden, a, blockIdx.y * WIDTH, 0, result.width);
}

/* result [n, width] = product + residual + bias, on a RowTiling. */
static __global__ void epilogue_kernel(Result result) {
    Vector values[1] = {};
    if (tiled_column() < result.width) result.write<1>(values, blockIdx.x, tiled_column());
}

void lora_expand_forward(CudaDevice *cuda, bf16 *y, MatrixView lora_hidden, MatrixView b,
                         const Lora *lora, Epilogue epilogue) {
    Parts parts = {};
    dim3 grid(divide_up(lora_hidden.n_rows, TILE_ROWS), 0);
    for (int part = 0; part < lora->n_parts; part++) {
        parts.widths[part] = lora->part_widths[part];
        grid.y += divide_up(lora->part_widths[part], WIDTH);
    }
    Result result = {y, lora_hidden.n_rows, lora->n_out, lora->scale, epilogue};
    CUDA_RUN(cuda, expand_forward_kernel, grid, TILE_THREADS, SHARED_BYTES<KAxis::COLUMNS>, result,
             lora_hidden, b, parts);
}

void lora_expand_backward(CudaDevice *cuda, bf16 *dx, MatrixView dlora_hidden, MatrixView a) {
    dim3 grid(divide_up(dlora_hidden.n_rows, TILE_ROWS), divide_up(a.n_columns, WIDTH));
    Result result = {dx, dlora_hidden.n_rows, a.n_columns, 1.0f, {}};
    CUDA_RUN(cuda, expand_backward_kernel, grid, TILE_THREADS, SHARED_BYTES<KAxis::ROWS>, result,
             dlora_hidden, a);
}

void run_epilogue(CudaDevice *cuda, bf16 *y, Epilogue epilogue, int n, int width) {
    RowTiling tiling(n, width);
    Result result = {y, n, width, 0.0f, epilogue};
    CUDA_RUN(cuda, epilogue_kernel, tiling.grid, tiling.block, 0, result);
}
