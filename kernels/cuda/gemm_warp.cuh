/* gemm_warp.cuh: warp-level GEMMs of LoRA on activations that are in registers, so that they can be
 * fused with elementwise work.
 *
 * A warp walks along a strip of 16 rows, a WarpTile of 32 columns at a time. With g = lane / 4 and
 * t = lane % 4, a lane holds columns [8t, 8t + 8) of the tile's rows g and g + 8. That is no layout
 * of mma's, but permuting a product's terms, or its columns, only changes which parts of the small
 * factor a lane loads. So activations move as whole vectors, and never through shared memory.
 *
 * Loads beyond an edge repeat the last row or vector, so that they need no branch and can all be
 * issued early. A RANK of 0 stands for no LoRA. */
#ifndef KERNELS_CUDA_GEMM_WARP_CUH
#define KERNELS_CUDA_GEMM_WARP_CUH
#include "kernels/cuda/linear.cuh"

constexpr int WARP_TILE_COLUMNS = 32;
constexpr int STRIP_WARPS = 8, STRIP_THREADS = STRIP_WARPS * WARP_LANES;
static_assert(TARGET_STRIP_BLOCKS == 2 * N_TICKETS);

/* Split-K over a part's tiles. blockIdx.y picks the rows, and blockIdx.x the part and the split. */
struct StripGrid {
    int n_rows, n_strips, n_parts, n_splits; /* `n_strips` of one block */

    StripGrid(int rows, int width, int parts)
        : n_rows(rows), n_strips(rows <= FEW_ROWS ? 1 : STACKED_STRIPS), n_parts(parts) {
        int min_warp_tiles = rows <= FEW_ROWS ? 2 : 8;
        int most = divide_up(width, STRIP_WARPS / n_strips * min_warp_tiles * WARP_TILE_COLUMNS);
        n_splits = std::clamp(TARGET_STRIP_BLOCKS / std::max(row_blocks() * n_parts, 1), 1,
                              std::min(most, MAX_STRIP_SPLITS));
    }
    int row_blocks() const { return divide_up(n_rows, n_strips * STRIP_ROWS); }
    dim3 blocks() const { return dim3(n_parts * n_splits, row_blocks()); }
};

/* A lane's place. Its tiles start at `first_column`, and then at every `step`. */
struct Strip {
    int g, t, row, part, split, first_column, step;

    __device__ explicit Strip(const StripGrid &grid) {
        int warp = threadIdx.x / WARP_LANES, strip_warps = STRIP_WARPS / grid.n_strips;
        g = threadIdx.x % WARP_LANES / 4;
        t = threadIdx.x % 4;
        row = (blockIdx.y * grid.n_strips + warp / strip_warps) * STRIP_ROWS + g;
        part = blockIdx.x / grid.n_splits;
        split = blockIdx.x % grid.n_splits;
        first_column = (split * strip_warps + warp % strip_warps) * WARP_TILE_COLUMNS;
        step = grid.n_splits * strip_warps * WARP_TILE_COLUMNS;
    }
};

/* A lane's columns in one tile of arrays that are `width` wide. */
struct LaneColumns {
    int own;        /* the first of its eight */
    int factor_row; /* the first that it loads for an expansion */
    bool inside;

    __device__ LaneColumns(const Strip &strip, int column, int width)
        : own(Least::of(column + strip.t * VECTOR, width - VECTOR)),
          factor_row(Least::of(column + strip.g / 2 * VECTOR, width - VECTOR) + strip.g % 2),
          inside(column + strip.t * VECTOR < width) {}
};

/* N neighbouring bf16 values, in pairs. */
template <int N> struct alignas(N * sizeof(bf16)) Bf16Vector {
    uint32_t pairs[N / 2];

    static __device__ __forceinline__ Bf16Vector load(const bf16 *from) {
        return *reinterpret_cast<const Bf16Vector *>(from);
    }
};

/* A lane's share of 16 rows by WIDTH columns: of a tile, or of one part of `lora_hidden`. */
template <int WIDTH> struct LaneFragment {
    Bf16Vector<WIDTH / 4> upper, lower;

    /* The lane's own values start at `column`. */
    static __device__ __forceinline__ LaneFragment load(const MatrixView &from, const Strip &strip,
                                                        int column) {
        size_t upper_row = Least::of(strip.row, from.n_rows - 1),
               lower_row = Least::of(strip.row + 8, from.n_rows - 1);
        return {Bf16Vector<WIDTH / 4>::load(from.data + upper_row * from.stride + column),
                Bf16Vector<WIDTH / 4>::load(from.data + lower_row * from.stride + column)};
    }

    /* sums [16, 8] += this times the transpose of 8 rows, of which `factor` is a share of row g. */
    __device__ __forceinline__ void multiply(float (&sums)[4],
                                             const Bf16Vector<WIDTH / 4> &factor) const {
#pragma unroll
        for (int k = 0; k < WIDTH / 8; k += 2) {
            const uint32_t a[4] = {upper.pairs[k], lower.pairs[k], upper.pairs[k + 1],
                                   lower.pairs[k + 1]};
            mma_16x8x16(sums, a, factor.pairs[k], factor.pairs[k + 1]);
        }
    }
};

using WarpTile = LaneFragment<WARP_TILE_COLUMNS>;

/* Shared memory through which a block's tiles of N arrays arrive, a step ahead. A prefetch into
 * registers would share a scoreboard with the factors' loads, and be waited for along with them.
 * A lane reads only what it copied itself, so the steps need no barrier. */
template <int N> struct TileRing {
    Bf16Vector<VECTOR> halves[2][N][2][STRIP_THREADS];

    /* Calls visit(tiles, place) at each step along the strip of `arrays`, which have one shape. The
     * whole block calls it, and may then use the memory for something else. */
    template <typename Visit>
    __device__ __forceinline__ void for_each(const MatrixView (&arrays)[N], const Strip &strip,
                                             Visit visit) {
        int width = arrays[0].n_columns;
        fetch(0, arrays, strip, strip.first_column);
        for (int column = strip.first_column, stage = 0; column < width;
             column += strip.step, stage ^= 1) {
            fetch(stage ^ 1, arrays, strip, column + strip.step);
            cp_async_wait<1>();
            WarpTile tiles[N];
#pragma unroll
            for (int i = 0; i < N; i++)
                tiles[i] = {halves[stage][i][0][threadIdx.x], halves[stage][i][1][threadIdx.x]};
            visit(tiles, LaneColumns(strip, column, width));
        }
        __syncthreads(); /* every warp has left the ring */
    }

  private:
    __device__ __forceinline__ void fetch(int stage, const MatrixView (&arrays)[N],
                                          const Strip &strip, int column) {
        if (column < arrays[0].n_columns) {
            int own = LaneColumns(strip, column, arrays[0].n_columns).own;
#pragma unroll
            for (int half = 0; half < 2; half++) {
                size_t row = Least::of(strip.row + 8 * half, arrays[0].n_rows - 1);
#pragma unroll
                for (int i = 0; i < N; i++)
                    cp_async_16(&halves[stage][i][half][threadIdx.x],
                                arrays[i].data + row * arrays[i].stride + own, true);
            }
        }
        cp_async_commit();
    }
};

/* `to` has the rows and the stride of `shape`. */
static __device__ __forceinline__ void store_tile(bf16 *to, const MatrixView &shape,
                                                  const Strip &strip, LaneColumns place,
                                                  const WarpTile &tile) {
    to += static_cast<size_t>(strip.row) * shape.stride + place.own;
    if (place.inside && strip.row < shape.n_rows)
        *reinterpret_cast<Bf16Vector<VECTOR> *>(to) = tile.upper;
    if (place.inside && strip.row + 8 < shape.n_rows)
        *reinterpret_cast<Bf16Vector<VECTOR> *>(to + size_t{8} * shape.stride) = tile.lower;
}

/* Quad k of a tile is pair k of a lane's upper row, then of its lower one, as in mma's sums.
 * Working on one quad at a time takes the fewest registers. */
using Quad = Floats<4>;
constexpr int WARP_TILE_QUADS = VECTOR / 2;

static __device__ __forceinline__ Quad widen_quad(const WarpTile &tile, int k) {
    Quad x;
    widen_pair(x.values, tile.upper.pairs[k]);
    widen_pair(x.values + 2, tile.lower.pairs[k]);
    return x;
}

static __device__ __forceinline__ void narrow_quad(WarpTile &tile, int k, const Quad &x) {
    tile.upper.pairs[k] = narrow_pair(x.values);
    tile.lower.pairs[k] = narrow_pair(x.values + 2);
}

/* Quad k of `lora_hidden` times the transpose of `factor` [width, RANK]. */
template <int RANK>
static __device__ __forceinline__ Quad expand_quad(const LaneFragment<RANK> &lora_hidden,
                                                   const bf16 *factor, const Strip &strip,
                                                   LaneColumns place, int k) {
    factor += place.factor_row * RANK + strip.t * (RANK / 4);
    Quad x = {};
    lora_hidden.multiply(x.values, Bf16Vector<RANK / 4>::load(factor + ptrdiff_t{2} * k * RANK));
    return x;
}

/* Where a kernel's sums go, times `scale`. */
struct LoraHiddenOutput {
    bf16 *lora_hidden;
    int width;
    float scale;
    float *partials;
    unsigned *tickets;
};

static inline LoraHiddenOutput hidden_output(bf16 *lora_hidden, float *partials, const Lora *lora,
                                             float scale) {
    if (!lora) return {};
    return {lora_hidden, lora_hidden_width(lora), scale, partials, lora_packed(lora).tickets};
}

/* Whether all the `n_blocks` that share `ticket` have now been here, so that this one can read what
 * they wrote before. The whole block calls it. */
static __device__ __forceinline__ bool arrives_last(unsigned *ticket, unsigned n_blocks) {
    __threadfence();
    __syncthreads();
    bool is_last = threadIdx.x == 0 && atomicAdd(ticket, 1U) == n_blocks - 1;
    if (is_last) {
        *ticket = 0;
        __threadfence();
    }
    return __syncthreads_or(is_last);
}

/* A warp's share of WIDTH columns of `lora_hidden` for its strip, in mma's layout. */
template <int WIDTH> struct LoraHiddenSums {
    static constexpr int N_TILES = WIDTH / 8, STRIP_QUADS = N_TILES * WARP_LANES;
    static constexpr size_t SHARED_BYTES = sizeof(Quad) * STRIP_WARPS * STRIP_QUADS;

    Quad tiles[N_TILES] = {};

    /* RANK columns from FIRST on gain the tile times the transpose of `factor` [RANK, width]. */
    template <int RANK = WIDTH, int FIRST = 0>
    __device__ __forceinline__ void add(const WarpTile &loaded, const MatrixView &factor,
                                        const Strip &strip, LaneColumns place) {
        WarpTile tile = loaded;
        if (!place.inside) tile = {};
#pragma unroll
        for (int j = 0; j < RANK; j += 8) {
            int offset = (j + strip.g) * factor.stride + place.own;
            tile.multiply(tiles[(FIRST + j) / 8].values,
                          Bf16Vector<VECTOR>::load(factor.data + offset));
        }
    }

    /* Adds up the warps' sums, and then the splits', in a fixed order, and writes the block's part
     * of `lora_hidden`. The whole block calls it. */
    __device__ __forceinline__ void finish(const LoraHiddenOutput &out, float *shared,
                                           const StripGrid &grid, const Strip &strip) const {
        int warp = threadIdx.x / WARP_LANES, lane = threadIdx.x % WARP_LANES;
#pragma unroll
        for (int j = 0; j < N_TILES; j++)
            store_floats(quad_at(shared, warp * STRIP_QUADS + j * WARP_LANES + lane), tiles[j]);
        __syncthreads();

        int strip_warps = STRIP_WARPS / grid.n_strips, n_quads = grid.n_strips * STRIP_QUADS;
        int group = blockIdx.y * grid.n_parts + strip.part, first = group * grid.n_splits * n_quads;
        for (int i = threadIdx.x; i < n_quads; i += STRIP_THREADS) {
            int in_shared = i / STRIP_QUADS * strip_warps * STRIP_QUADS + i % STRIP_QUADS;
            Quad sum = add_up(quad_at(shared, in_shared), strip_warps, STRIP_QUADS);
            if (grid.n_splits == 1)
                write(out, grid, strip, i, sum);
            else
                store_floats(quad_at(out.partials, first + strip.split * n_quads + i), sum);
        }
        if (grid.n_splits == 1 || !arrives_last(out.tickets + group, grid.n_splits)) return;
        for (int i = threadIdx.x; i < n_quads; i += STRIP_THREADS)
            write(out, grid, strip, i,
                  add_up(quad_at(out.partials, first + i), grid.n_splits, n_quads));
    }

  private:
    static __device__ __forceinline__ float *quad_at(float *quads, size_t index) {
        return quads + 4 * index;
    }

    static __device__ __forceinline__ Quad add_up(float *first, int count, size_t stride) {
        Quad sum = {};
#pragma unroll 8
        for (int i = 0; i < count; i++) sum = sum + load_floats<4>(quad_at(first, i * stride));
        return sum;
    }

    /* Quad i of the block belongs to this lane, in some warp. */
    static __device__ __forceinline__ void write(const LoraHiddenOutput &out, const StripGrid &grid,
                                                 const Strip &strip, int i, Quad sum) {
        sum = sum * out.scale;
        int row = (blockIdx.y * grid.n_strips + i / STRIP_QUADS) * STRIP_ROWS + strip.g;
        int column = strip.part * WIDTH + i % STRIP_QUADS / WARP_LANES * 8 + 2 * strip.t;
#pragma unroll
        for (int half = 0; half < 4; half += 2, row += 8)
            if (row < grid.n_rows)
                *reinterpret_cast<uint32_t *>(out.lora_hidden +
                                              static_cast<size_t>(row) * out.width + column) =
                    narrow_pair(sum.values + half);
    }
};

template <> struct LoraHiddenSums<0> {
    static constexpr size_t SHARED_BYTES = 0;
    __device__ void add(WarpTile, const MatrixView &, const Strip &, LaneColumns) const {}
    __device__ void finish(const LoraHiddenOutput &, float *, const StripGrid &,
                           const Strip &) const {}
};

/* Each calls launch(rank), with the padded rank as a type's `value`. */
template <typename Launch> static void with_rank(const Lora *lora, Launch launch) {
    static_assert(FUSED_MAX_RANK == 32);
    if (padded_rank(lora) == 32)
        launch(std::integral_constant<int, 32>{});
    else
        launch(std::integral_constant<int, 16>{});
}

template <typename Launch> static void with_rank_or_none(const Lora *lora, Launch launch) {
    if (lora)
        with_rank(lora, launch);
    else
        launch(std::integral_constant<int, 0>{});
}

#endif
