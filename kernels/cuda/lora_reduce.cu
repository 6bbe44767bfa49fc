#include "kernels/cuda/lora_reduce.cuh"

namespace {

constexpr int WIDTH = 32, DEPTH = 64, N_STAGES = 3;
/* About as many blocks as an A100 or an H100 runs at once, at four to a multiprocessor. */
constexpr int TARGET_BLOCKS = 512;
/* A shorter share of the sum would cost more to store and add than to compute. */
constexpr int MIN_SPLIT_STEPS = 4;
constexpr int FINISH_THREADS = 128, QUAD = 4;

template <Summed P, Summed Q> using Product = TileProduct<P, Q, WIDTH, DEPTH, N_STAGES>;

/* `sums` is [n_splits, padded_rows, padded_columns], in whole tiles. */
struct Partials {
    float *sums;
    int n_splits, padded_rows, padded_columns;

    __device__ float *at(int split, int row, int column) const {
        return sums + (static_cast<size_t>(split) * padded_rows + row) * padded_columns + column;
    }

    __device__ Floats<QUAD> sum_splits(int row, int column) const {
        Floats<QUAD> sum = {};
#pragma unroll 4
        for (int split = 0; split < n_splits; split++)
            sum = sum + load_floats<QUAD>(at(split, row, column));
        return sum;
    }
};

} // namespace

/* Neighbouring blocks take the same tile of `p`, the large operand, so that it comes from L2. */
template <Summed P, Summed Q>
static __global__ void __launch_bounds__(TILE_THREADS)
    partial_products_kernel(Partials out, Window p, Window q, int n_steps, int split_steps) {
    using Stage = typename Product<P, Q>::Stage;
    DYNAMIC_SHARED(Stage, stages);
    int column_tiles = out.padded_columns / WIDTH;
    int first_i = blockIdx.x / column_tiles * TILE_ROWS,
        first_j = blockIdx.x % column_tiles * WIDTH;
    int first_step = blockIdx.y * split_steps;

    Product<P, Q> product;
    product.accumulate(stages, p, q, first_i, first_j, first_step,
                       Least::of(first_step + split_steps, n_steps));
    product.store(out.at(blockIdx.y, first_i, first_j), out.padded_columns);
}

template <Summed P, Summed Q>
static Partials partial_products(CudaDevice *cuda, float *sums, Window p, Window q) {
    int n_rows = P == Summed::COLUMNS ? p.n_rows : p.n_columns;
    int n_columns = Q == Summed::COLUMNS ? q.n_rows : q.n_columns;
    int n_steps = divide_up(P == Summed::COLUMNS ? p.n_columns : p.n_rows, DEPTH);
    int n_tiles = divide_up(n_rows, TILE_ROWS) * divide_up(n_columns, WIDTH);
    int split_steps =
        std::max(MIN_SPLIT_STEPS, divide_up(n_steps, std::max(1, TARGET_BLOCKS / n_tiles)));
    Partials out = {sums, divide_up(n_steps, split_steps), round_up(n_rows, TILE_ROWS),
                    round_up(n_columns, WIDTH)};
    constexpr size_t SHARED_BYTES = Product<P, Q>::SHARED_BYTES;
    CUDA_RUN(cuda, (partial_products_kernel<P, Q>), dim3(n_tiles, out.n_splits), TILE_THREADS,
             SHARED_BYTES, out, p, q, n_steps, split_steps);
    return out;
}

size_t lora_partials_bytes(int n_rows, int low_width) {
    size_t n_tiles =
        static_cast<size_t>(divide_up(n_rows, TILE_ROWS)) * divide_up(low_width, WIDTH);
    return std::max<size_t>(n_tiles, TARGET_BLOCKS) * TILE_ROWS * WIDTH * sizeof(float);
}

/* Each thread of the kernels below adds up QUAD neighbouring columns of one row. */
static unsigned finish_blocks(int n_rows, int n_columns) {
    return divide_up(static_cast<size_t>(n_rows) * (n_columns / QUAD), FINISH_THREADS);
}

static __global__ void finish_low_kernel(bf16 *low, Partials partials, int n_rows, int n_columns,
                                         int stride, float scale) {
    size_t row = grid_thread() / (n_columns / QUAD);
    int column = grid_thread() % (n_columns / QUAD) * QUAD;
    if (row >= static_cast<size_t>(n_rows)) return;
    store_floats(low + row * stride + column, partials.sum_splits(row, column) * scale);
}

static __global__ void finish_db_kernel(float *db, Partials partials, int n_rows, int rank,
                                        float scale) {
    int row_quads = divide_up(rank, QUAD);
    size_t row = grid_thread() / row_quads;
    int column = grid_thread() % row_quads * QUAD;
    if (row >= static_cast<size_t>(n_rows)) return;
    Floats<QUAD> sum = partials.sum_splits(row, column);
#pragma unroll
    for (int i = 0; i < QUAD; i++)
        if (column + i < rank) db[row * rank + column + i] += scale * sum[i];
}

/* The partial sums are of the transpose of `da`, with each part's rank padded. */
static __global__ void finish_da_kernel(float *da, Partials partials, int n_in, int low_width,
                                        int rank, int padded_rank) {
    int input = grid_thread() % n_in, column = grid_thread() / n_in * QUAD;
    if (column >= low_width) return;
    Floats<QUAD> sum = partials.sum_splits(input, column);
    int place = column % padded_rank;
    size_t row = column / padded_rank * rank + place;
#pragma unroll
    for (int i = 0; i < QUAD; i++)
        if (place + i < rank) da[(row + i) * n_in + input] += sum[i];
}

void lora_shrink_forward(CudaDevice *cuda, bf16 *low, float *partials, Window x, Window a) {
    Partials sums = partial_products<Summed::COLUMNS, Summed::COLUMNS>(cuda, partials, x, a);
    CUDA_RUN(cuda, finish_low_kernel, finish_blocks(x.n_rows, a.n_rows), FINISH_THREADS, 0, low,
             sums, x.n_rows, a.n_rows, a.n_rows, 1.0f);
}

void lora_shrink_backward(CudaDevice *cuda, bf16 *dlow, float *partials, Window dy, Window b,
                          const Lora *lora) {
    Partials sums = partial_products<Summed::COLUMNS, Summed::ROWS>(cuda, partials, dy, b);
    CUDA_RUN(cuda, finish_low_kernel, finish_blocks(dy.n_rows, b.n_columns), FINISH_THREADS, 0,
             dlow, sums, dy.n_rows, b.n_columns, lora_low_width(lora), lora->scale);
}

void lora_gradient_b(CudaDevice *cuda, float *db, float *partials, Window dy, Window low,
                     const Lora *lora) {
    Partials sums = partial_products<Summed::ROWS, Summed::ROWS>(cuda, partials, dy, low);
    CUDA_RUN(cuda, finish_db_kernel, finish_blocks(dy.n_columns, round_up(lora->rank, QUAD)),
             FINISH_THREADS, 0, db, sums, dy.n_columns, lora->rank, lora->scale);
}

void lora_gradient_a(CudaDevice *cuda, float *da, float *partials, Window x, Window dlow,
                     const Lora *lora) {
    Partials sums = partial_products<Summed::ROWS, Summed::ROWS>(cuda, partials, x, dlow);
    CUDA_RUN(cuda, finish_da_kernel, finish_blocks(x.n_columns, dlow.n_columns), FINISH_THREADS, 0,
             da, sums, x.n_columns, dlow.n_columns, lora->rank, dlow.n_columns / lora->n_parts);
}
