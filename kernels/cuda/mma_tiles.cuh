/* mma_tiles.cuh: a warp's matrices in shared memory and in registers, and their products. All
 * 32 lanes call each function together.
 *
 * In global memory, a "slot" counts head vectors from a base pointer: slot s is the DIM elements
 * from base + s DIM. So one int addresses any head of any token or page. */
#ifndef KERNELS_CUDA_MMA_TILES_CUH
#define KERNELS_CUDA_MMA_TILES_CUH
#include "kernels/cuda/threads.cuh"

namespace tiles {

constexpr unsigned ALL_LANES = 0xffffffffU;

static __device__ __forceinline__ int lane_id() {
    return static_cast<int>(threadIdx.x % WARP_LANES);
}
static __device__ __forceinline__ int warp_id() {
    return static_cast<int>(threadIdx.x / WARP_LANES);
}

/* Rows of DIM elements in shared memory, in chunks of 16 bytes. Chunk c of row r is kept at place c
 * ^ (r % 8), so that eight lanes on one row, or on one chunk of eight rows, use all banks. */
template <int DIM> struct Tile {
    bf16 *data;

    static constexpr int ROW_BYTES = DIM * sizeof(bf16);

    /* `first_row` is a multiple of 8. */
    __device__ __forceinline__ Tile from_row(int first_row) const {
        return {data + first_row * DIM};
    }

    /* The chunk at (first_row + row, first_chunk + column_chunk), where the firsts are constants
     * that share no bits with the lane's own `row` and `column_chunk`. It is written as one value
     * of the lane's, with constants applied to it, so that few addresses stay in registers. */
    __device__ __forceinline__ bf16 *chunk(int first_row, int first_chunk, int row,
                                           int column_chunk) const {
        int own_bytes = row * ROW_BYTES + (column_chunk ^ (row & 7)) * 16;
        char *swizzled =
            reinterpret_cast<char *>(data) + (own_bytes ^ ((first_row ^ first_chunk) & 7) * 16);
        return reinterpret_cast<bf16 *>(swizzled + (first_row * ROW_BYTES + first_chunk / 8 * 128));
    }

    __device__ __forceinline__ bf16 &at(int row, int column) const {
        return chunk(0, 0, row, column / VECTOR)[column % VECTOR];
    }
};

/* 16 columns of a square Tile, from 16 `block` on, as rows. */
struct Transposed {
    bf16 *data;
    int block;
};

/* Shares out the chunks of ROWS rows, calling visit(chunk in `tile`, chunk from `base`, row's
 * slot). Lane r gives the slot of row r. Eight lanes take each 128-byte line. */
template <int ROWS, int DIM, typename Element, typename Visit>
static __device__ __forceinline__ void for_each_chunk(Tile<DIM> tile, Element *base, int slot,
                                                      Visit visit) {
    int own_row = lane_id() / 8, own_chunk = lane_id() % 8;
    auto *columns = reinterpret_cast<Element(*)[DIM]>(base + own_chunk * VECTOR);
#pragma unroll
    for (int row = 0; row < ROWS; row += 4) {
        int row_slot = __shfl_sync(ALL_LANES, slot, row + own_row);
#pragma unroll
        for (int chunk = 0; chunk < DIM / VECTOR; chunk += 8)
            visit(tile.chunk(row, chunk, own_row, own_chunk), &columns[row_slot][chunk * VECTOR],
                  row_slot);
    }
}

/* Starts to copy ROWS rows into `tile`. Lane r gives the slot of row r. */
template <int ROWS, int DIM>
static __device__ __forceinline__ void copy_rows(Tile<DIM> tile, const bf16 *base, int slot) {
    for_each_chunk<ROWS>(tile, base, slot,
                         [](bf16 *to, const bf16 *from, int) { cp_async_16(to, from, true); });
}

/* Closes a group of copies. Without PIPELINING, the whole block then waits for all its copies. */
template <bool PIPELINING> static __device__ __forceinline__ void commit_copies() {
    cp_async_commit();
    if (PIPELINING) return;
    cp_async_wait<0>();
    __syncthreads();
}

/* A [ROWS, COLUMNS] matrix spread over a warp as mma accumulators. A lane holds the crossings of
 * OWN_ROWS rows and OWN_COLUMNS columns; four neighbouring lanes hold a whole row. */
template <int ROWS, int COLUMNS> struct Fragment {
    static constexpr int OWN_ROWS = ROWS / 8, OWN_COLUMNS = COLUMNS / 4;
    float blocks[ROWS / 16][COLUMNS / 8][4];

    static __device__ __forceinline__ int row(int r) { return 8 * r + lane_id() / 4; }
    static __device__ __forceinline__ int column(int c) {
        return 8 * (c / 2) + 2 * (lane_id() % 4) + c % 2;
    }

    __device__ __forceinline__ float &at(int r, int c) {
        return blocks[r / 2][c / 2][2 * (r % 2) + c % 2];
    }

    /* Calls visit(element, r, c) on each of the lane's elements. */
    template <typename Visit> __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
        for (int c = 0; c < OWN_COLUMNS; c++)
#pragma unroll
            for (int r = 0; r < OWN_ROWS; r++) visit(at(r, c), r, c);
    }
};

/* A bf16 matrix spread over a warp as left operands of mma. */
template <int ROWS, int COLUMNS> struct Operand {
    uint32_t blocks[ROWS / 16][COLUMNS / 16][4];

    /* Two accumulator blocks side by side already have this layout, so nothing moves between
     * lanes. */
    __device__ __forceinline__ explicit Operand(const Fragment<ROWS, COLUMNS> &from) {
#pragma unroll
        for (int i = 0; i < ROWS / 16; i++)
#pragma unroll
            for (int j = 0; j < COLUMNS / 8; j++) {
                blocks[i][j / 2][j % 2 * 2] = narrow_pair(&from.blocks[i][j][0]);
                blocks[i][j / 2][j % 2 * 2 + 1] = narrow_pair(&from.blocks[i][j][2]);
            }
    }

    /* The tile's columns from 16 `first_block` on. */
    template <int DIM>
    __device__ __forceinline__ explicit Operand(Tile<DIM> from, int first_block = 0) {
        int lane = lane_id();
#pragma unroll
        for (int i = 0; i < ROWS / 16; i++)
#pragma unroll
            for (int k = 0; k < COLUMNS / 16; k++)
                ldmatrix_x4(blocks[i][k],
                            from.chunk(16 * i, 2 * (first_block + k), lane % 16, lane / 16));
    }

    __device__ __forceinline__ explicit Operand(Transposed from) {
        static_assert(ROWS == 16);
        int lane = lane_id();
#pragma unroll
        for (int k = 0; k < COLUMNS / 16; k++)
            ldmatrix_x4_trans(blocks[0][k],
                              Tile<COLUMNS>{from.data}.chunk(16 * k, 0, lane / 16 * 8 + lane % 8,
                                                             2 * from.block + lane / 8 % 2));
    }

    /* Multiplies the lane's row r, as a Fragment counts them, by factor(r). */
    template <typename Factor> __device__ __forceinline__ void scale_rows(Factor factor) {
        static_assert(ROWS == 16);
#pragma unroll
        for (auto &block : blocks[0])
#pragma unroll
            for (int j = 0; j < 4; j++) {
                float pair[2];
                widen_pair(pair, block[j]);
                pair[0] *= factor(j % 2), pair[1] *= factor(j % 2);
                block[j] = narrow_pair(pair);
            }
    }
};

/* c += a [ROWS, DEPTH] times the transpose of b's DEPTH columns from 16 `first_block` on. */
template <int ROWS, int COLUMNS, int DEPTH, int DIM>
static __device__ __forceinline__ void add_row_products(Fragment<ROWS, COLUMNS> &c,
                                                        const Operand<ROWS, DEPTH> &a, Tile<DIM> b,
                                                        int first_block = 0) {
    int lane = lane_id();
#pragma unroll
    for (int k = 0; k < DEPTH / 16; k++) {
        int chunk = 2 * (first_block + k);
#pragma unroll
        for (int j = 0; j < COLUMNS / 8; j += 2) {
            uint32_t right[4];
            ldmatrix_x4(right, b.chunk(8 * j, chunk, lane % 8 + lane / 16 * 8, lane / 8 % 2));
#pragma unroll
            for (int i = 0; i < ROWS / 16; i++) {
                mma_16x8x16(c.blocks[i][j], a.blocks[i][k], right[0], right[1]);
                mma_16x8x16(c.blocks[i][j + 1], a.blocks[i][k], right[2], right[3]);
            }
        }
    }
}

/* a [ROWS, DIM] times the transpose of b [COLUMNS, DIM]. */
template <int ROWS, int COLUMNS, int DIM>
static __device__ __forceinline__ Fragment<ROWS, COLUMNS> row_products(Tile<DIM> a, Tile<DIM> b) {
    Fragment<ROWS, COLUMNS> c = {};
#pragma unroll
    for (int k = 0; k < DIM / 16; k++) add_row_products(c, Operand<ROWS, 16>(a, k), b, k);
    return c;
}

/* c += weights [ROWS, DEPTH] times b [DEPTH, DIM]. */
template <int ROWS, int DEPTH, int DIM>
static __device__ __forceinline__ void
add_weighted_rows(Fragment<ROWS, DIM> &c, const Operand<ROWS, DEPTH> &weights, Tile<DIM> b) {
    int lane = lane_id();
#pragma unroll
    for (int k = 0; k < DEPTH / 16; k++) {
#pragma unroll
        for (int j = 0; j < DIM / 8; j += 2) {
            uint32_t right[4];
            ldmatrix_x4_trans(right, b.chunk(16 * k, j, lane % 16, lane / 16));
#pragma unroll
            for (int i = 0; i < ROWS / 16; i++) {
                mma_16x8x16(c.blocks[i][j], weights.blocks[i][k], right[0], right[1]);
                mma_16x8x16(c.blocks[i][j + 1], weights.blocks[i][k], right[2], right[3]);
            }
        }
    }
}

/* Rounds `rows` into the tile. */
template <int ROWS, int DIM>
static __device__ __forceinline__ void put_rows(Tile<DIM> tile, Fragment<ROWS, DIM> &rows) {
    rows.for_each([&](const float &value, int r, int c) {
        if (c % 2) return;
        auto *pairs = reinterpret_cast<uint32_t *>(tile.chunk(8 * r, c / 2, lane_id() / 4, 0));
        pairs[lane_id() % 4] = narrow_pair(&value);
    });
}

/* Copies ROWS rows out of `tile`. Lane r gives the slot of row r, or -1 to leave it out. */
template <int ROWS, int DIM>
static __device__ __forceinline__ void write_rows(bf16 *base, int slot, Tile<DIM> tile) {
    for_each_chunk<ROWS>(tile, base, slot, [](const bf16 *from, bf16 *to, int row_slot) {
        if (row_slot >= 0) *reinterpret_cast<uint4 *>(to) = *reinterpret_cast<const uint4 *>(from);
    });
}

/* Both, through `scratch`, which no other warp may be using. So the rows reach memory as whole
 * chunks. */
template <int ROWS, int DIM>
static __device__ __forceinline__ void store_rows(bf16 *base, int slot, Fragment<ROWS, DIM> &rows,
                                                  Tile<DIM> scratch) {
    __syncwarp();
    put_rows(scratch, rows);
    __syncwarp();
    write_rows<ROWS>(base, slot, scratch);
}

} // namespace tiles
#endif
