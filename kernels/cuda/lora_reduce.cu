/* lora_reduce.cu: LoRA's GEMMs with a long sum and a result only a few ranks wide. They have too
 * few tiles to fill a GPU, so they are split-K: blocks write partial sums, which a second kernel
 * adds in a fixed order. */
#include "kernels/cuda/linear.cuh"

namespace {

constexpr int WIDTH = REDUCE_WIDTH, DEPTH = 64, N_STAGES = 3;
/* A shorter share of the sum would cost more to store and add than to compute. */
constexpr int MIN_SPLIT_STEPS = 4;
constexpr int FINISH_THREADS = 128, QUAD = 4, TILE_QUADS = TILE_ROWS * WIDTH / QUAD;

template <KAxis P, KAxis Q> using Gemm = BlockGemm<P, Q, WIDTH, DEPTH, N_STAGES>;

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

/* Element (i, j) of the product of p' and q, times `scale`, is added to to[i i_stride + (j without
 * the ranks' padding) j_stride]. */
struct Gradient {
    MatrixView p, q;
    float *to;
    int i_stride, j_stride;
    float scale;
    int n_tiles;
};

/* Each part's of B, then A's. Their tiles are numbered in turn, and stacked in the partial sums. */
struct Gradients {
    Gradient items[LORA_MAX_PARTS + 1];
    int rank, padded_rank;
};

/* The one that blockIdx.x picks. */
struct GradientTile {
    int item = 0, first_i, first_j;

    __device__ explicit GradientTile(const Gradients &gradients) {
        int tile = blockIdx.x;
        while (tile >= gradients.items[item].n_tiles) tile -= gradients.items[item++].n_tiles;
        int column_tiles = divide_up(gradients.items[item].q.n_columns, WIDTH);
        first_i = tile / column_tiles * TILE_ROWS;
        first_j = tile % column_tiles * WIDTH;
    }
};

/* How a sum of `n_terms` is shared out, for a result of `n_tiles`. */
struct Splits {
    int n_steps, split_steps;

    Splits(int n_terms, int n_tiles)
        : n_steps(divide_up(n_terms, DEPTH)),
          split_steps(std::max(MIN_SPLIT_STEPS,
                               divide_up(n_steps, std::max(1, TARGET_REDUCE_BLOCKS / n_tiles)))) {}
    int count() const { return divide_up(n_steps, split_steps); }
};

} // namespace

/* Split blockIdx.y of one tile. Neighbouring blocks take the same tile of `p`, the large operand,
 * so that it comes from L2. */
template <KAxis P, KAxis Q>
static __device__ __forceinline__ Gemm<P, Q> partial_product(void *shared, const MatrixView &p,
                                                             const MatrixView &q, int first_i,
                                                             int first_j, Splits splits) {
    int first_step = blockIdx.y * splits.split_steps;
    Gemm<P, Q> product;
    product.accumulate(static_cast<typename Gemm<P, Q>::Stage *>(shared), p, q, first_i, first_j,
                       first_step, Least::of(first_step + splits.split_steps, splits.n_steps));
    return product;
}

/* out[split] [n, n_columns] = p q' (or p q, if Q is ROWS) over that split's k, with p [n, depth].
 * Overwrites. On a grid of ([TILE_ROWS, WIDTH] tiles, splits). */
template <KAxis Q>
static __global__ void __launch_bounds__(TILE_THREADS)
    partial_hidden_kernel(Partials out, MatrixView p, MatrixView q, Splits splits) {
    DYNAMIC_SHARED(char, shared);
    int column_tiles = out.padded_columns / WIDTH;
    int first_i = blockIdx.x / column_tiles * TILE_ROWS,
        first_j = blockIdx.x % column_tiles * WIDTH;
    partial_product<KAxis::COLUMNS, Q>(shared, p, q, first_i, first_j, splits)
        .store(out.at(blockIdx.y, first_i, first_j), out.padded_columns);
}

/* lora_hidden [n_rows, n_columns] = scale times the sum over splits. Overwrites. A thread takes
 * QUAD neighbouring columns of one row. */
static __global__ void finish_hidden_kernel(bf16 *lora_hidden, Partials partials, int n_rows,
                                            int n_columns, int stride, float scale) {
    size_t row = grid_thread() / (n_columns / QUAD);
    int column = grid_thread() % (n_columns / QUAD) * QUAD;
    if (row >= static_cast<size_t>(n_rows)) return;
    store_floats(lora_hidden + row * stride + column, partials.sum_splits(row, column) * scale);
}

/* Some columns of `lora_hidden`, whose rows are `stride` apart, are scale p q, or scale p q'. */
template <KAxis Q>
static void shrink(CudaDevice *cuda, bf16 *lora_hidden, int stride, float *partials, MatrixView p,
                   MatrixView q, float scale) {
    int n_columns = Q == KAxis::COLUMNS ? q.n_rows : q.n_columns;
    int n_tiles = divide_up(p.n_rows, TILE_ROWS) * divide_up(n_columns, WIDTH);
    Splits splits(p.n_columns, n_tiles);
    Partials sums = {partials, splits.count(), round_up(p.n_rows, TILE_ROWS),
                     round_up(n_columns, WIDTH)};
    constexpr size_t SHARED_BYTES = Gemm<KAxis::COLUMNS, Q>::SHARED_BYTES;
    CUDA_RUN(cuda, partial_hidden_kernel<Q>, dim3(n_tiles, sums.n_splits), TILE_THREADS,
             SHARED_BYTES, sums, p, q, splits);
    unsigned n_blocks =
        divide_up(static_cast<size_t>(p.n_rows) * (n_columns / QUAD), FINISH_THREADS);
    CUDA_RUN(cuda, finish_hidden_kernel, n_blocks, FINISH_THREADS, 0, lora_hidden, sums, p.n_rows,
             n_columns, stride, scale);
}

void lora_shrink_forward(CudaDevice *cuda, bf16 *lora_hidden, float *partials, MatrixView x,
                         const Lora *lora) {
    shrink<KAxis::COLUMNS>(cuda, lora_hidden, lora_hidden_width(lora), partials, x,
                           lora_packed(lora).a, 1.0f);
}

void lora_shrink_backward(CudaDevice *cuda, bf16 *dlora_hidden, float *partials, MatrixView dy,
                          const Lora *lora) {
    for (int part = 0, first = 0; part < lora->n_parts; first += lora->part_widths[part++]) {
        int width = lora->part_widths[part], first_hidden = part * padded_rank(lora);
        shrink<KAxis::ROWS>(cuda, dlora_hidden + first_hidden, lora_hidden_width(lora), partials,
                            view_columns(dy, first, width),
                            view_rows(lora_packed(lora).b, first, width), lora->scale);
    }
}

/* out[split] = p' q over that split's tokens: dy' lora_hidden for each part of dB, and x'
 * dlora_hidden for the transpose of dA. Overwrites. On a grid of (all their tiles, splits). */
static __global__ void __launch_bounds__(TILE_THREADS)
    partial_gradients_kernel(Partials out, Gradients gradients, Splits splits) {
    DYNAMIC_SHARED(char, shared);
    GradientTile tile(gradients);
    MatrixView p = gradients.items[tile.item].p, q = gradients.items[tile.item].q;
    partial_product<KAxis::ROWS, KAxis::ROWS>(shared, p, q, tile.first_i, tile.first_j, splits)
        .store(out.at(blockIdx.y, blockIdx.x * TILE_ROWS, 0), WIDTH);
}

/* dA [n_parts rank, n_in] and dB [n_out, rank] += scale times the sum over splits. A block takes a
 * tile, and a thread QUAD neighbouring columns of one row. */
static __global__ void __launch_bounds__(TILE_QUADS)
    finish_gradients_kernel(Partials partials, Gradients gradients) {
    GradientTile tile(gradients);
    Gradient gradient = gradients.items[tile.item];
    int row = threadIdx.x % TILE_ROWS, column = threadIdx.x / TILE_ROWS * QUAD;
    int i = tile.first_i + row, j = tile.first_j + column;
    if (i >= gradient.p.n_columns || j >= gradient.q.n_columns) return;
    Floats<QUAD> sum = partials.sum_splits(blockIdx.x * TILE_ROWS + row, column);
    int place = j % gradients.padded_rank;
    size_t unpadded = j / gradients.padded_rank * gradients.rank + place;
    float *to = gradient.to + static_cast<size_t>(i) * gradient.i_stride;
#pragma unroll
    for (int k = 0; k < QUAD; k++)
        if (place + k < gradients.rank)
            to[(unpadded + k) * gradient.j_stride] += gradient.scale * sum[k];
}

static Gradient gradient_of(MatrixView p, MatrixView q, float *to, int i_stride, int j_stride,
                            float scale) {
    int n_tiles = divide_up(p.n_columns, TILE_ROWS) * divide_up(q.n_columns, WIDTH);
    return {p, q, to, i_stride, j_stride, scale, n_tiles};
}

void lora_gradients(CudaDevice *cuda, const Projection *projection, float *partials, const bf16 *dy,
                    const bf16 *x, MatrixView dlora_hidden) {
    const Lora *lora = projection->lora;
    int n = dlora_hidden.n_rows, padded = padded_rank(lora), n_tiles = 0;
    MatrixView lora_hidden = view_of(bf16_of(projection->lora_hidden), n, dlora_hidden.n_columns);
    Gradients gradients = {{}, lora->rank, padded};
    for (int part = 0, first = 0; part < lora->n_parts; first += lora->part_widths[part++])
        gradients.items[part] = gradient_of(
            view_columns(view_of(dy, n, lora->n_out), first, lora->part_widths[part]),
            view_columns(lora_hidden, part * padded, padded),
            projection->db + static_cast<size_t>(first) * lora->rank, lora->rank, 1, lora->scale);
    gradients.items[lora->n_parts] =
        gradient_of(view_of(x, n, lora->n_in), dlora_hidden, projection->da, 1, lora->n_in, 1.0f);
    for (const Gradient &gradient : gradients.items) n_tiles += gradient.n_tiles;

    Splits splits(n, n_tiles);
    Partials sums = {partials, splits.count(), n_tiles * TILE_ROWS, WIDTH};
    constexpr size_t SHARED_BYTES = Gemm<KAxis::ROWS, KAxis::ROWS>::SHARED_BYTES;
    CUDA_RUN(cuda, partial_gradients_kernel, dim3(n_tiles, sums.n_splits), TILE_THREADS,
             SHARED_BYTES, sums, gradients, splits);
    CUDA_RUN(cuda, finish_gradients_kernel, n_tiles, TILE_QUADS, 0, sums, gradients);
}
