/* mlp.cu: an MLP's activations, and a decoder's MLP with SwiGLU and the LoRA GEMMs on either side
 * of it fused into one kernel.
 *
 * There `inner` is only the frozen GEMM's result. LoRA's term joins it in fp32, each way, and the
 * sum is never rounded, so that even a term far below a bf16 step of the result reaches SwiGLU. */
#include "kernels/cuda/gemm_warp.cuh"

/* Activations */

template <int N> static __device__ __forceinline__ Floats<N> swiglu(Floats<N> gate, Floats<N> up) {
#pragma unroll
    for (int i = 0; i < N; i++) up[i] *= gate[i] * sigmoid(gate[i]);
    return up;
}

template <int N> struct SwigluBackward {
    Floats<N> y, dgate, dup;

    __device__ __forceinline__ SwigluBackward(Floats<N> gate, Floats<N> up, Floats<N> dy) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            float sig = sigmoid(gate[i]), silu = gate[i] * sig;
            y[i] = up[i] * silu;
            dgate[i] = dy[i] * up[i] * sig * (1.0f + gate[i] * (1.0f - sig));
            dup[i] = dy[i] * silu;
        }
    }
};

/* y [n, width] = silu(gate) up, from gate_up [n, 2 width]. Overwrites. On a RowTiling. */
static __global__ void swiglu_forward_kernel(bf16 *y, const bf16 *gate_up, int width) {
    if (tiled_column() >= width) return;
    size_t row = size_t{blockIdx.x} * width, at_gate = 2 * row + tiled_column();
    Vector gate = load_floats(gate_up + at_gate), up = load_floats(gate_up + at_gate + width);
    store_floats(y + row + tiled_column(), swiglu(gate, up));
}

/* With s = sigmoid(gate), dgate = dy up s (1 + gate (1 - s)) and dup = dy gate s. Overwrites
 * dgate_up [n, 2 width]. On a RowTiling of dy [n, width]. */
static __global__ void swiglu_backward_kernel(bf16 *dgate_up, const bf16 *dy, const bf16 *gate_up,
                                              int width) {
    if (tiled_column() >= width) return;
    size_t row = size_t{blockIdx.x} * width, at_gate = 2 * row + tiled_column();
    Vector gate = load_floats(gate_up + at_gate), up = load_floats(gate_up + at_gate + width);
    SwigluBackward<VECTOR> back(gate, up, load_floats(dy + row + tiled_column()));
    store_floats(dgate_up + at_gate, back.dgate);
    store_floats(dgate_up + at_gate + width, back.dup);
}

/* x [n, width] = x (1 + erf(x / sqrt 2)) / 2, in place. On a RowTiling. */
static __global__ void gelu_forward_kernel(bf16 *x, int width) {
    constexpr float INVERSE_ROOT_2 = 0.70710678f;
    if (tiled_column() >= width) return;
    x += size_t{blockIdx.x} * width + tiled_column();
    Vector value = load_floats(x);
#pragma unroll
    for (int i = 0; i < VECTOR; i++) value[i] *= 0.5f * (1.0f + erff(value[i] * INVERSE_ROOT_2));
    store_floats(x, value);
}

static void swiglu_forward(Device *device, Act *y, const Act *gate_up, int n, int width) {
    RowTiling tiling(n, width);
    CUDA_RUN(cuda_of(device), swiglu_forward_kernel, tiling.grid, tiling.block, 0, bf16_of(y),
             bf16_of(gate_up), width);
}

static void swiglu_backward(Device *device, Act *dgate_up, const Act *dy, const Act *gate_up, int n,
                            int width) {
    RowTiling tiling(n, width);
    CUDA_RUN(cuda_of(device), swiglu_backward_kernel, tiling.grid, tiling.block, 0,
             bf16_of(dgate_up), bf16_of(dy), bf16_of(gate_up), width);
}

static void gelu_forward(Device *device, Act *x, int n, int width) {
    RowTiling tiling(n, width);
    CUDA_RUN(cuda_of(device), gelu_forward_kernel, tiling.grid, tiling.block, 0, bf16_of(x), width);
}

/* The fused MLP */

namespace {

/* product + scale lora_hidden factor', for `factor` [width, padded rank]. */
struct Adapted {
    MatrixView product, lora_hidden;
    const bf16 *factor;
    float scale;
};

/* One strip of an Adapted. */
template <int RANK> struct AdaptedStrip {
    const Adapted &whole;
    const Strip &strip;
    LaneFragment<RANK> lora_hidden =
        LaneFragment<RANK>::load(whole.lora_hidden, strip, strip.t *(RANK / 4));

    __device__ __forceinline__ Quad adapt(const WarpTile &product, LaneColumns place, int k) const {
        return widen_quad(product, k) +
               expand_quad(lora_hidden, whole.factor, strip, place, k) * whole.scale;
    }
};

template <> struct AdaptedStrip<0> {
    const Adapted &whole;
    const Strip &strip;

    static __device__ __forceinline__ Quad adapt(const WarpTile &product, LaneColumns, int k) {
        return widen_quad(product, k);
    }
};

/* The sums of a kernel on a StripGrid replace the tiles of its N inputs. */
template <int N, int WIDTH>
constexpr size_t GATE_SHARED_BYTES = std::max(sizeof(TileRing<N>),
                                              LoraHiddenSums<WIDTH>::SHARED_BYTES);

} // namespace

/* gated [n, d_ffn] = silu(gate) up, with room for FOLD_COLUMNS after each row, and the down
 * projection's lora_hidden [n, RANK] = gated a'. Overwrites both. On a StripGrid. */
template <int RANK>
static __global__ void __launch_bounds__(STRIP_THREADS, 2)
    gate_forward_kernel(bf16 *gated, LoraHiddenOutput lora_hidden, Adapted gate, Adapted up,
                        MatrixView a, StripGrid grid) {
    DYNAMIC_SHARED(TileRing<2>, ring);
    Strip strip(grid);
    AdaptedStrip<RANK> gates = {gate, strip}, ups = {up, strip};
    int width = gate.product.n_columns;
    LoraHiddenSums<RANK> sums;
    ring->for_each(
        {gate.product, up.product}, strip, [&](const WarpTile(&products)[2], LaneColumns place) {
            WarpTile y;
#pragma unroll
            for (int k = 0; k < WARP_TILE_QUADS; k++)
                narrow_quad(
                    y, k,
                    swiglu(gates.adapt(products[0], place, k), ups.adapt(products[1], place, k)));
            sums.add(y, a, strip, place);
            store_tile(gated, {gated, grid.n_rows, width, width + FOLD_COLUMNS}, strip, place, y);
        });
    sums.finish(lora_hidden, reinterpret_cast<float *>(ring), grid, strip);
}

/* Recomputes gated [n, d_ffn], and overwrites dinner [n, 2 d_ffn] = SwiGLU's backward pass of
 * `dgated`, and gate_up's dlora_hidden [n, 2 RANK] = scale dinner b_t', part by part. On a
 * StripGrid. It takes too many registers for two blocks to share a multiprocessor. */
template <int RANK>
static __global__ void __launch_bounds__(STRIP_THREADS, 1)
    gate_backward_kernel(bf16 *gated, bf16 *dinner, LoraHiddenOutput dlora_hidden, Adapted gate,
                         Adapted up, Adapted dgated, MatrixView b_t, StripGrid grid) {
    DYNAMIC_SHARED(TileRing<3>, ring);
    Strip strip(grid);
    int width = gate.product.n_columns;
    AdaptedStrip<RANK> gates = {gate, strip}, ups = {up, strip}, dys = {dgated, strip};
    LoraHiddenSums<2 * RANK> sums;
    auto step = [&](const WarpTile(&products)[3], LaneColumns place) {
        WarpTile y, dgate, dup;
#pragma unroll
        for (int k = 0; k < WARP_TILE_QUADS; k++) {
            SwigluBackward back(gates.adapt(products[0], place, k),
                                ups.adapt(products[1], place, k), dys.adapt(products[2], place, k));
            narrow_quad(y, k, back.y);
            narrow_quad(dgate, k, back.dgate);
            narrow_quad(dup, k, back.dup);
        }
        sums.template add<RANK>(dgate, view_columns(b_t, 0, width), strip, place);
        sums.template add<RANK, RANK>(dup, view_columns(b_t, width, width), strip, place);
        store_tile(gated, dgated.product, strip, place, y);
        store_tile(dinner, gate.product, strip, place, dgate);
        store_tile(dinner + width, gate.product, strip, place, dup);
    };
    ring->for_each({gate.product, up.product, dgated.product}, strip, step);
    sums.finish(dlora_hidden, reinterpret_cast<float *>(ring), grid, strip);
}

static int width_of(const Mlp *mlp) { return mlp->down.linear->weight.n_in; }

/* The gate is part 0, and up is part 1. */
static Adapted inner_part(const Mlp *mlp, int part, int n) {
    const Lora *lora = mlp->gate_up.lora;
    int width = width_of(mlp);
    MatrixView product =
        view_columns(view_of(bf16_of(mlp->inner), n, 2 * width), part * width, width);
    if (!lora) return {product, {}, nullptr, 0.0f};
    int padded = padded_rank(lora);
    return {product, view_columns(hidden_of(&mlp->gate_up, n), part * padded, padded),
            view_rows(lora_packed(lora).b, part * width, width).data, lora->scale};
}

static void gate_forward(CudaDevice *cuda, float *partials, const Mlp *mlp, int n) {
    const Lora *lora = mlp->down.lora;
    StripGrid grid(n, width_of(mlp), 1);
    with_rank_or_none(lora, [&](auto rank) {
        constexpr int RANK = decltype(rank)::value;
        CUDA_RUN(cuda, gate_forward_kernel<RANK>, grid.blocks(), STRIP_THREADS,
                 (GATE_SHARED_BYTES<2, RANK>), bf16_of(mlp->gated),
                 hidden_output(bf16_of(mlp->down.lora_hidden), partials, lora, 1.0f),
                 inner_part(mlp, 0, n), inner_part(mlp, 1, n), lora_packed(lora).a, grid);
    });
}

static void gate_backward(CudaDevice *cuda, BackwardScratch scratch, MatrixView down_dhidden,
                          const Mlp *mlp, int n) {
    const Lora *lora = mlp->gate_up.lora;
    Adapted dgated = {view_of(bf16_of(mlp->dgated), n, width_of(mlp)), down_dhidden,
                      lora_packed(mlp->down.lora).a_t.data, 1.0f};
    StripGrid grid(n, width_of(mlp), 1);
    with_rank(lora, [&](auto rank) {
        constexpr int RANK = decltype(rank)::value;
        CUDA_RUN(cuda, gate_backward_kernel<RANK>, grid.blocks(), STRIP_THREADS,
                 (GATE_SHARED_BYTES<3, 2 * RANK>), bf16_of(mlp->gated), bf16_of(mlp->dinner),
                 hidden_output(scratch.dlora_hidden, scratch.partials, lora, lora->scale),
                 inner_part(mlp, 0, n), inner_part(mlp, 1, n), dgated, lora_packed(lora).b_t, grid);
    });
}

static void mlp_forward(Device *device, Act *y, const Act *x, const Mlp *mlp, int n) {
    CudaDevice *cuda = cuda_of(device);
    const Projection *gate_up = &mlp->gate_up;
    float *partials = linear_forward_partials(cuda, gate_up->lora, n);
    if (!partials) return;
    fused_shrink_normed(cuda, bf16_of(gate_up->lora_hidden), bf16_of(mlp->normed), partials,
                        view_of(bf16_of(x), n, mlp->norm->width), mlp->norm, gate_up->lora);
    blas_forward(cuda, bf16_of(mlp->inner), bf16_of(mlp->normed), weights_of(gate_up), n, false);
    if (!y) return;
    gate_forward(cuda, partials, mlp, n);
    /* Also with no LoRA, so that cuBLAS gets the same call as with one of zeros. */
    folded_forward(cuda, bf16_of(y), bf16_of(mlp->gated), bf16_of(x), &mlp->down, n);
}

static void mlp_backward(Device *device, Act *dx, const Act *x, const Mlp *mlp, int n) {
    CudaDevice *cuda = cuda_of(device);
    const Projection *gate_up = &mlp->gate_up, *down = &mlp->down;
    BackwardScratch scratch = linear_backward_scratch(cuda, gate_up->lora, n);
    if (!scratch.dlora_hidden) return;
    /* Two parts are gate_up's, and the third is down's. */
    bf16 *third = scratch.dlora_hidden + static_cast<size_t>(n) * lora_hidden_width(gate_up->lora);
    MatrixView down_dhidden = view_of(third, n, lora_hidden_width(down->lora));

    fused_shrink_backward(cuda, third, scratch.partials, view_of(bf16_of(dx), n, mlp->norm->width),
                          down->lora);
    blas_backward(cuda, bf16_of(mlp->dgated), bf16_of(dx), weights_of(down), n, false);
    gate_backward(cuda, scratch, down_dhidden, mlp, n);
    lora_gradients(cuda, down, scratch.partials, bf16_of(dx), bf16_of(mlp->gated), down_dhidden);

    device->rmsnorm_forward(device, mlp->normed, x, mlp->norm, n);
    linear_finish_backward(cuda, bf16_of(mlp->dnormed), bf16_of(mlp->dinner), bf16_of(mlp->normed),
                           scratch, gate_up, n);
    device->rmsnorm_backward(device, dx, mlp->dnormed, x, mlp->norm, n);
}

void cuda_install_mlp(Device *device) {
    device->swiglu_forward = swiglu_forward;
    device->swiglu_backward = swiglu_backward;
    device->gelu_forward = gelu_forward;
    device->mlp_forward = mlp_forward;
    device->mlp_backward = mlp_backward;
}
