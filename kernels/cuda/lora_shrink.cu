/* lora_shrink.cu: all parts of `lora_hidden` or `dlora_hidden` in one kernel, on a StripGrid. */
#include "kernels/cuda/gemm_warp.cuh"

namespace {

struct PartFactors {
    struct {
        MatrixView x, factor;
    } items[LORA_MAX_PARTS];
    bf16 *folded; /* unless NULL, gets a copy of the only part's x, with FOLD_COLUMNS after each row
                   */
};

} // namespace

/* For each part, its RANK columns of out [n, n_parts RANK] = scale x factor', with x [n, width] and
 * factor [RANK, width]. Overwrites. Warps sum their tiles of a strip; the last block of a split-K
 * group to finish adds up the splits. */
template <int RANK>
static __global__ void __launch_bounds__(STRIP_THREADS)
    shrink_kernel(LoraHiddenOutput out, PartFactors parts, StripGrid grid) {
    constexpr int AT_ONCE = 4; /* tiles whose loads are in flight together */
    DYNAMIC_SHARED(float, shared);
    Strip strip(grid);
    MatrixView x = parts.items[strip.part].x, factor = parts.items[strip.part].factor;
    LoraHiddenSums<RANK> sums;
    for (int column = strip.first_column; column < x.n_columns; column += AT_ONCE * strip.step) {
        auto place = [&](int i) {
            return LaneColumns(strip, column + i * strip.step, x.n_columns);
        };
        WarpTile x_tiles[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) x_tiles[i] = WarpTile::load(x, strip, place(i).own);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) sums.add(x_tiles[i], factor, strip, place(i));
        if (!parts.folded) continue;
        MatrixView shape = {parts.folded, x.n_rows, x.n_columns, x.n_columns + FOLD_COLUMNS};
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            store_tile(parts.folded, shape, strip, place(i), x_tiles[i]);
    }
    sums.finish(out, shared, grid, strip);
}

/* 1 / rms of each row of the block's one strip, by half a warp to a row. */
static __device__ __forceinline__ void find_inverse_rms(float *inverses, const MatrixView &x,
                                                        float eps) {
    constexpr int ROW_LANES = STRIP_THREADS / STRIP_ROWS;
    int i = threadIdx.x / ROW_LANES, lane = threadIdx.x % ROW_LANES;
    size_t row = Least::of<int>(blockIdx.y * STRIP_ROWS + i, x.n_rows - 1);
    float squares = 0.0f;
#pragma unroll 8
    for (int column = lane * VECTOR; column < x.n_columns; column += ROW_LANES * VECTOR) {
        Vector value = load_floats(x.data + row * x.stride + column);
        squares += total(value * value);
    }
    squares = over_lanes<Sum>(squares, ROW_LANES);
    if (lane == 0) inverses[i] = rsqrtf(squares / x.n_columns + eps);
    __syncthreads();
}

/* normed [n, d_model] = rmsnorm(x), and out [n, n_parts RANK] = normed a'. Overwrites both; part
 * 0's blocks write `normed`. Every block reads its one strip whole, for the norm, which is cheap
 * only while rows are few. */
template <int RANK>
static __global__ void __launch_bounds__(STRIP_THREADS)
    shrink_normed_kernel(LoraHiddenOutput out, bf16 *normed, MatrixView x, Norm norm, MatrixView a,
                         StripGrid grid) {
    DYNAMIC_SHARED(float, shared);
    __shared__ float inverses[STRIP_ROWS];
    find_inverse_rms(inverses, x, norm.eps);
    Strip strip(grid);
    float upper = inverses[strip.g], lower = inverses[strip.g + 8];
    Quad row_inverses = {upper, upper, lower, lower};
    a = view_rows(a, strip.part * RANK, RANK);
    LoraHiddenSums<RANK> sums;
    for (int column = strip.first_column; column < x.n_columns; column += strip.step) {
        LaneColumns place(strip, column, x.n_columns);
        WarpTile tile = WarpTile::load(x, strip, place.own);
        Vector weights = load_floats(norm.weight + place.own);
#pragma unroll
        for (int k = 0; k < WARP_TILE_QUADS; k++) {
            Quad pair_weights = {weights[2 * k], weights[2 * k + 1], weights[2 * k],
                                 weights[2 * k + 1]};
            narrow_quad(tile, k, widen_quad(tile, k) * row_inverses * pair_weights);
        }
        sums.add(tile, a, strip, place);
        if (strip.part == 0) store_tile(normed, x, strip, place, tile);
    }
    sums.finish(out, shared, grid, strip);
}

static void shrink(CudaDevice *cuda, const LoraHiddenOutput &out, const PartFactors &parts,
                   const Lora *lora) {
    int widest = 0;
    for (const auto &part : parts.items) widest = std::max(widest, part.x.n_columns);
    StripGrid grid(parts.items[0].x.n_rows, widest, lora->n_parts);
    with_rank(lora, [&](auto rank) {
        constexpr int RANK = decltype(rank)::value;
        CUDA_RUN(cuda, shrink_kernel<RANK>, grid.blocks(), STRIP_THREADS,
                 LoraHiddenSums<RANK>::SHARED_BYTES, out, parts, grid);
    });
}

void fused_shrink_forward(CudaDevice *cuda, bf16 *lora_hidden, bf16 *folded, float *partials,
                          MatrixView x, const Lora *lora) {
    PartFactors parts = {{}, folded};
    for (int part = 0, padded = padded_rank(lora); part < lora->n_parts; part++) {
        parts.items[part].x = x;
        parts.items[part].factor = view_rows(lora_packed(lora).a, part * padded, padded);
    }
    shrink(cuda, hidden_output(lora_hidden, partials, lora, 1.0f), parts, lora);
}

/* The norm does not depend on the LoRA, so that one of zeros gives the bits that none does. */
void fused_shrink_normed(CudaDevice *cuda, bf16 *lora_hidden, bf16 *normed, float *partials,
                         MatrixView x, const Norm *norm, const Lora *lora) {
    if (x.n_rows > FEW_ROWS) {
        cuda->base.rmsnorm_forward(&cuda->base, reinterpret_cast<Act *>(normed),
                                   reinterpret_cast<const Act *>(x.data), norm, x.n_rows);
        x.data = normed;
        if (lora) fused_shrink_forward(cuda, lora_hidden, nullptr, partials, x, lora);
        return;
    }
    StripGrid grid(x.n_rows, x.n_columns, lora ? lora->n_parts : 1);
    with_rank_or_none(lora, [&](auto rank) {
        constexpr int RANK = decltype(rank)::value;
        CUDA_RUN(cuda, shrink_normed_kernel<RANK>, grid.blocks(), STRIP_THREADS,
                 LoraHiddenSums<RANK>::SHARED_BYTES,
                 hidden_output(lora_hidden, partials, lora, 1.0f), normed, x, *norm,
                 lora_packed(lora).a, grid);
    });
}

void fused_shrink_backward(CudaDevice *cuda, bf16 *dlora_hidden, float *partials, MatrixView dy,
                           const Lora *lora) {
    PartFactors parts = {};
    for (int part = 0, first = 0; part < lora->n_parts; first += lora->part_widths[part++]) {
        parts.items[part].x = view_columns(dy, first, lora->part_widths[part]);
        parts.items[part].factor =
            view_columns(lora_packed(lora).b_t, first, lora->part_widths[part]);
    }
    shrink(cuda, hidden_output(dlora_hidden, partials, lora, lora->scale), parts, lora);
}
