/* All parts of `lora_hidden` or `dlora_hidden` in one kernel, for ranks up to
 * FUSED_MAX_RANK. `partials` is scratch memory of linear_partials_bytes. */
#include "kernels/cuda/gemm_warp.cuh"

namespace {

struct PartFactors {
    struct {
        Window x, factor;
    } items[LORA_MAX_PARTS];
};

} // namespace

template <int RANK>
static __global__ void __launch_bounds__(STRIP_THREADS)
    shrink_kernel(LoraHiddenOutput out, PartFactors parts, StripGrid grid) {
    constexpr int AT_ONCE = 4; /* patches whose loads are in flight together */
    DYNAMIC_SHARED(float, shared);
    Strip strip(grid);
    Window x = parts.items[strip.part].x, factor = parts.items[strip.part].factor;
    LoraHiddenSums<RANK> sums;
    for (int column = strip.first_column; column < x.n_columns; column += AT_ONCE * strip.step) {
        auto place = [&](int i) { return Place(strip, column + i * strip.step, x.n_columns); };
        Patch patches[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) patches[i] = Patch::load(x, strip, place(i).own);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) sums.add(patches[i], factor, strip, place(i));
    }
    sums.finish(out, shared, grid, strip);
}

/* 1 / rms of each row of the block's one strip, by half a warp to a row. */
static __device__ __forceinline__ void find_inverses(float *inverses, const Window &x, float eps) {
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

/* Every block reads its strip whole, for the norm, which is cheap only while rows are few. */
template <int RANK>
static __global__ void __launch_bounds__(STRIP_THREADS)
    shrink_normed_kernel(LoraHiddenOutput out, bf16 *normed, Window x, Norm norm, Window a,
                         StripGrid grid) {
    DYNAMIC_SHARED(float, shared);
    __shared__ float inverses[STRIP_ROWS];
    find_inverses(inverses, x, norm.eps);
    Strip strip(grid);
    float upper = inverses[strip.g], lower = inverses[strip.g + 8];
    Quad row_inverses = {upper, upper, lower, lower};
    a = window_rows(a, strip.part * RANK, RANK);
    LoraHiddenSums<RANK> sums;
    for (int column = strip.first_column; column < x.n_columns; column += strip.step) {
        Place place(strip, column, x.n_columns);
        Patch patch = Patch::load(x, strip, place.own);
        Vector weights = load_floats(norm.weight + place.own);
#pragma unroll
        for (int k = 0; k < PATCH_QUADS; k++) {
            Quad pair_weights = {weights[2 * k], weights[2 * k + 1], weights[2 * k],
                                 weights[2 * k + 1]};
            narrow_quad(patch, k, widen_quad(patch, k) * row_inverses * pair_weights);
        }
        sums.add(patch, a, strip, place);
        if (strip.part == 0) store_patch(normed, x, strip, place, patch);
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

void strips_shrink_forward(CudaDevice *cuda, bf16 *lora_hidden, float *partials, Window x,
                           const Lora *lora) {
    PartFactors parts = {};
    for (int part = 0, padded = padded_rank(lora); part < lora->n_parts; part++) {
        parts.items[part].x = x;
        parts.items[part].factor = window_rows(lora_packed(lora).a, part * padded, padded);
    }
    shrink(cuda, hidden_output(lora_hidden, partials, lora, 1.0f), parts, lora);
}

/* The norm does not depend on the LoRA, so that one of zeros gives the bits that none does. */
void strips_shrink_normed(CudaDevice *cuda, bf16 *lora_hidden, bf16 *normed, float *partials,
                          Window x, const Norm *norm, const Lora *lora) {
    if (x.n_rows > FEW_ROWS) {
        cuda->base.rmsnorm_forward(&cuda->base, reinterpret_cast<Act *>(normed),
                                   reinterpret_cast<const Act *>(x.data), norm, x.n_rows);
        x.data = normed;
        if (lora) strips_shrink_forward(cuda, lora_hidden, partials, x, lora);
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

void strips_shrink_backward(CudaDevice *cuda, bf16 *dlora_hidden, float *partials, Window dy,
                            const Lora *lora) {
    PartFactors parts = {};
    for (int part = 0, first = 0; part < lora->n_parts; first += lora->part_widths[part++]) {
        parts.items[part].x = window_columns(dy, first, lora->part_widths[part]);
        parts.items[part].factor =
            window_columns(lora_packed(lora).b_t, first, lora->part_widths[part]);
    }
    shrink(cuda, hidden_output(dlora_hidden, partials, lora, lora->scale), parts, lora);
}
