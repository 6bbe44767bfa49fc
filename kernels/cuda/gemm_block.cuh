/* gemm_block.cuh: one block's tile of the GEMM C(i, j) = sum over k of P(i, k) Q(j, k), on tensor
 * cores, with a multistage cp.async pipeline. Its users differ in their layouts and epilogues. */
#ifndef KERNELS_CUDA_GEMM_BLOCK_CUH
#define KERNELS_CUDA_GEMM_BLOCK_CUH
#include "kernels/cuda/threads.cuh"

/* Part of a row-major array, with zeros all around it. Its rows are whole, aligned vectors. */
struct MatrixView {
    const bf16 *data;
    int n_rows, n_columns, stride;
};

static inline MatrixView view_of(const bf16 *data, int n_rows, int n_columns) {
    return {data, n_rows, n_columns, n_columns};
}

KERNEL_INLINE MatrixView view_columns(MatrixView view, int first, int count) {
    return {view.data + first, view.n_rows, count, view.stride};
}

KERNEL_INLINE MatrixView view_rows(MatrixView view, int first, int count) {
    return {view.data + static_cast<size_t>(first) * view.stride, count, view.n_columns,
            view.stride};
}

/* Which of an operand's two indices is k. */
enum class KAxis { COLUMNS, ROWS };

constexpr int FRAGMENT = 16; /* the side of the square that one ldmatrix_x4 loads */
constexpr int TILE_THREADS = 128;
static_assert(TILE_ROWS == TILE_THREADS / WARP_LANES * FRAGMENT);

/* EXTENT values of i by DEPTH values of k of an operand, in shared memory. */
template <KAxis K_AXIS, int EXTENT, int DEPTH> struct OperandTile {
    static constexpr bool TRANSPOSED = K_AXIS == KAxis::ROWS;
    /* NOLINTNEXTLINE(bugprone-branch-clone): some tiles are square */
    static constexpr int ROWS = TRANSPOSED ? DEPTH : EXTENT, COLUMNS = TRANSPOSED ? EXTENT : DEPTH;
    static constexpr int ROW_VECTORS = COLUMNS / VECTOR, ROWS_AT_ONCE = TILE_THREADS / ROW_VECTORS;
    static_assert(TILE_THREADS % ROW_VECTORS == 0 && ROWS % ROWS_AT_ONCE == 0);

    /* The padding puts the eight rows of an ldmatrix in different banks. */
    alignas(16) bf16 values[ROWS][COLUMNS + VECTOR];

    __device__ __forceinline__ void start_copy(const MatrixView &from, int first_i, int first_k) {
        int column = threadIdx.x % ROW_VECTORS * VECTOR;
        int from_column = (TRANSPOSED ? first_i : first_k) + column;
#pragma unroll
        for (int pass = 0; pass < ROWS / ROWS_AT_ONCE; pass++) {
            int row = pass * ROWS_AT_ONCE + threadIdx.x / ROW_VECTORS;
            int from_row = (TRANSPOSED ? first_k : first_i) + row;
            bool inside = from_row < from.n_rows && from_column < from.n_columns;
            size_t offset = inside ? static_cast<size_t>(from_row) * from.stride + from_column : 0;
            cp_async_16(&values[row][column], from.data + offset, inside);
        }
    }

    /* The square at (i, k), in the layout of mma's `a`. */
    __device__ __forceinline__ void load_fragment(uint32_t (&out)[4], int i, int k) const {
        int lane = threadIdx.x % WARP_LANES, line = lane % 8;
        i += lane / 8 % 2 * 8;
        k += lane / 16 * 8;
        if constexpr (TRANSPOSED)
            ldmatrix_x4_trans(out, &values[k + line][i]);
        else
            ldmatrix_x4(out, &values[i + line][k]);
    }
};

/* TILE_ROWS by WIDTH sums, of which each warp holds FRAGMENT rows. Operands pass through a ring of
 * N_STAGES buffers, DEPTH values of k at a time. */
template <KAxis P_K_AXIS, KAxis Q_K_AXIS, int WIDTH, int DEPTH, int N_STAGES> struct BlockGemm {
    struct Stage {
        OperandTile<P_K_AXIS, TILE_ROWS, DEPTH> p;
        OperandTile<Q_K_AXIS, WIDTH, DEPTH> q;
    };
    static constexpr size_t SHARED_BYTES = N_STAGES * sizeof(Stage);

    float sums[WIDTH / 8][4] = {};

    /* Adds the terms with k in [first_step DEPTH, end_step DEPTH). Other warps may still be reading
     * `stages` when it returns. */
    __device__ __forceinline__ void accumulate(Stage *stages, const MatrixView &p,
                                               const MatrixView &q, int first_i, int first_j,
                                               int first_step, int end_step) {
        for (int step = first_step - (N_STAGES - 1); step < end_step; step++) {
            if (step >= first_step) {
                cp_async_wait<N_STAGES - 2>();
                __syncthreads(); /* this step's tiles are whole, and the last step's are free */
            }
            int ahead = step + N_STAGES - 1;
            if (ahead < end_step) {
                stages[ahead % N_STAGES].p.start_copy(p, first_i, ahead * DEPTH);
                stages[ahead % N_STAGES].q.start_copy(q, first_j, ahead * DEPTH);
            }
            cp_async_commit();
            if (step >= first_step) multiply(stages[step % N_STAGES]);
        }
    }

    /* Writes the sums to a [TILE_ROWS, WIDTH] corner of an array. */
    __device__ __forceinline__ void store(float *corner, int stride) const {
        int lane = threadIdx.x % WARP_LANES, row = threadIdx.x / WARP_LANES * FRAGMENT + lane / 4;
        float *upper = corner + row * stride + lane % 4 * 2, *lower = upper + 8 * stride;
#pragma unroll
        for (int j = 0; j < WIDTH / 8; j++) {
            *reinterpret_cast<float2 *>(upper + 8 * j) = make_float2(sums[j][0], sums[j][1]);
            *reinterpret_cast<float2 *>(lower + 8 * j) = make_float2(sums[j][2], sums[j][3]);
        }
    }

  private:
    __device__ __forceinline__ void multiply(const Stage &stage) {
#pragma unroll
        for (int k = 0; k < DEPTH; k += FRAGMENT) {
            uint32_t p[4], q[4];
            stage.p.load_fragment(p, threadIdx.x / WARP_LANES * FRAGMENT, k);
#pragma unroll
            for (int j = 0; j < WIDTH; j += FRAGMENT) {
                stage.q.load_fragment(q, j, k);
                mma_16x8x16(sums[j / 8], p, q[0], q[2]);
                mma_16x8x16(sums[j / 8 + 1], p, q[1], q[3]);
            }
        }
    }
};

#endif
