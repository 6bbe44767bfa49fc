/* delta_conv.cu: a DeltaNet's causal convolution, with SiLU and the norms of queries and keys. A
 * thread takes one vector of columns, and its neighbours the rest of that head. */
#include "kernels/cuda/sums.cuh"
#include "kernels/formulas.h"

namespace {

/* A thread beyond the row reads its last vector, so that it can take part in the shuffles. */
struct Convolution {
    const bf16 *qkv, *tails;
    const int32_t *history;
    int width, column;

    __device__ Convolution(const bf16 *qkv, const bf16 *tails, const int32_t *history,
                           DeltaHeads heads)
        : qkv(qkv), tails(tails), history(history), width(delta_qkv_width(heads)),
          column(min(tiled_column(), width - VECTOR)) {}

    __device__ bool is_inside() const { return tiled_column() < width; }
    __device__ size_t at(int row) const { return static_cast<size_t>(row) * width + column; }

    /* The input `back` tokens before this one. */
    __device__ Vector input(int token, int back) const {
        int row = back ? history[token * CONV_HISTORY + back - 1] : token;
        if (row == NO_ROW || (row < 0 && !tails)) return {};
        return load_floats(row >= 0 ? qkv + at(row) : tails + at(history_in_tails(row)));
    }
};

/* Those of the thread's columns, by how far back they reach. */
struct Taps {
    Vector back[CONV_TAPS];

    __device__ Taps(const float *taps, int column) {
#pragma unroll
        for (int i = 0; i < VECTOR; i++) {
            Floats<CONV_TAPS> own = load_floats<CONV_TAPS>(taps + (column + i) * CONV_TAPS);
#pragma unroll
            for (int b = 0; b < CONV_TAPS; b++) back[b][i] = own[CONV_HISTORY - b];
        }
    }
};

/* mixed = silu times `scale`. */
struct Activation {
    Vector sum = {}, silu;
    float scale, inverse_squares; /* the latter is 0 in a value head, which is not normed */

    __device__ Activation(const Convolution &conv, const Taps &taps, DeltaHeads heads, int token) {
#pragma unroll
        for (int b = 0; b < CONV_TAPS; b++) sum = sum + conv.input(token, b) * taps.back[b];
        silu = sum * sigmoid(sum);
        float squares =
            over_lanes<Sum>(total(silu * silu), heads.key_dim / VECTOR) + DELTA_LENGTH_EPS;
        int part = conv.column / delta_key_width(heads);
        scale = part > 1 ? 1.0f : rsqrtf(part ? squares : squares * heads.key_dim);
        inverse_squares = part > 1 ? 0.0f : 1.0f / squares;
    }
};

} // namespace

/* A block takes this many tokens in turn, for which it reads the taps once. */
constexpr int BLOCK_TOKENS = 4;

/* Overwrites `mixed`. On a RowTiling of runs of BLOCK_TOKENS. */
static __global__ void conv_forward_kernel(bf16 *mixed, const bf16 *qkv, const bf16 *tails,
                                           DeltaNet net, Recurrence recurrence) {
    Convolution conv(qkv, tails, recurrence.history, net.heads);
    Taps taps(net.taps, conv.column);
    int first = blockIdx.x * BLOCK_TOKENS;
    for (int token = first; token < min(first + BLOCK_TOKENS, recurrence.n_tokens); token++) {
        Activation activation(conv, taps, net.heads, token);
        if (conv.is_inside())
            store_floats(mixed + conv.at(token), activation.silu * activation.scale);
    }
}

/* Each chunk's last inputs go to its slots, one of which may be where they come from. On a
 * RowTiling of the walks. */
static __global__ void store_tails_kernel(bf16 *tails, const bf16 *qkv, DeltaHeads heads,
                                          Recurrence recurrence) {
    Convolution conv(qkv, tails, recurrence.history, heads);
    if (!conv.is_inside()) return;
    for (int c = recurrence.walk_starts[blockIdx.x]; c < recurrence.walk_starts[blockIdx.x + 1];
         c++) {
        DeltaChunk chunk = recurrence.chunks[c];
        if (chunk.to[0] == NO_SLOT && chunk.to[1] == NO_SLOT) continue;
#pragma unroll
        for (int back = CONV_HISTORY - 1; back >= 0; back--) {
            Vector input = conv.input(chunk.first + chunk.n_tokens - 1, back);
#pragma unroll
            for (int slot : chunk.to)
                if (slot != NO_SLOT)
                    store_floats(tails + conv.at(slot * CONV_HISTORY + back), input);
        }
    }
}

/* Turns `dmixed` into the gradient of the convolution, in place. As conv_forward_kernel. */
static __global__ void activation_backward_kernel(bf16 *dmixed, const bf16 *qkv, DeltaNet net,
                                                  Recurrence recurrence) {
    Convolution conv(qkv, nullptr, recurrence.history, net.heads);
    Taps taps(net.taps, conv.column);
    int first = blockIdx.x * BLOCK_TOKENS;
    for (int token = first; token < min(first + BLOCK_TOKENS, recurrence.n_tokens); token++) {
        Activation forward(conv, taps, net.heads, token);
        Vector g = conv.is_inside() ? load_floats(dmixed + conv.at(token)) : Vector{};
        float along = over_lanes<Sum>(total(g * forward.silu), net.heads.key_dim / VECTOR);
        g = (g + forward.silu * (-along * forward.inverse_squares)) * forward.scale;
        if (conv.is_inside()) store_floats(dmixed + conv.at(token), g * silu_slope(forward.sum));
    }
}

/* Overwrites dqkv: each token gathers `dsums` from itself and from its descendants within reach.
 * Unless it is NULL, parts[block] gets the block's share of the taps' gradient. On a RowTiling of
 * the parts. */
static __global__ void conv_backward_kernel(bf16 *dqkv, float *parts, const bf16 *dsums,
                                            const bf16 *qkv, DeltaNet net, Recurrence recurrence) {
    Convolution conv(qkv, nullptr, recurrence.history, net.heads);
    if (!conv.is_inside()) return;
    Taps taps(net.taps, conv.column);
    Vector dtaps[CONV_TAPS] = {};
    for (int token = blockIdx.x; token < recurrence.n_tokens; token += gridDim.x) {
        Vector x = conv.input(token, 0), dx = {};
        for (int below = token, end = recurrence.ends[token]; below < end;) {
            const int32_t *before = recurrence.history + below * CONV_HISTORY;
            int depth = below == token ? 0 : before[0] == token ? 1 : before[1] == token ? 2 : 3;
            Vector g = load_floats(dsums + conv.at(below));
#pragma unroll
            for (int b = 0; b < CONV_TAPS; b++) {
                if (b != depth) continue;
                dx = dx + g * taps.back[b];
                dtaps[b] = dtaps[b] + g * x;
            }
            below = depth == CONV_HISTORY ? recurrence.ends[below] : below + 1;
        }
        store_floats(dqkv + conv.at(token), dx);
    }
    if (!parts) return;
#pragma unroll
    for (int i = 0; i < VECTOR; i++)
        store_floats(parts + (conv.at(blockIdx.x) + i) * CONV_TAPS,
                     Floats<CONV_TAPS>{{dtaps[3][i], dtaps[2][i], dtaps[1][i], dtaps[0][i]}});
}

static void delta_conv_forward(Device *device, Act *mixed, Act *tails, const Act *qkv,
                               const DeltaNet *net, const Recurrence *recurrence) {
    CudaDevice *cuda = cuda_of(device);
    int width = delta_qkv_width(net->heads);
    RowTiling tokens(divide_up(recurrence->n_tokens, BLOCK_TOKENS), width),
        walks(recurrence->n_walks, width);
    CUDA_RUN(cuda, conv_forward_kernel, tokens.grid, tokens.block, 0, bf16_of(mixed), bf16_of(qkv),
             bf16_of(tails), *net, *recurrence);
    if (tails)
        CUDA_RUN(cuda, store_tails_kernel, walks.grid, walks.block, 0, bf16_of(tails), bf16_of(qkv),
                 net->heads, *recurrence);
}

static void delta_conv_backward(Device *device, Act *dqkv, Act *dmixed, const Act *qkv,
                                const DeltaNet *net, const Recurrence *recurrence) {
    CudaDevice *cuda = cuda_of(device);
    int n = recurrence->n_tokens, width = delta_qkv_width(net->heads);
    int n_parts = count_sum_parts(n, CONV_TAPS * width);
    auto *parts = static_cast<float *>(
        cuda_workspace(cuda, column_sums_bytes(n, CONV_TAPS * width), __func__));
    if (!parts) return;
    RowTiling tokens(divide_up(n, BLOCK_TOKENS), width), shares(n_parts, width);
    CUDA_RUN(cuda, activation_backward_kernel, tokens.grid, tokens.block, 0, bf16_of(dmixed),
             bf16_of(qkv), *net, *recurrence);
    CUDA_RUN(cuda, conv_backward_kernel, shares.grid, shares.block, 0, bf16_of(dqkv),
             net->dtaps ? parts : nullptr, bf16_of(dmixed), bf16_of(qkv), *net, *recurrence);
    if (net->dtaps) add_parts(cuda, net->dtaps, parts, n_parts, CONV_TAPS * width);
}

void cuda_install_delta_conv(Device *device) {
    device->delta_conv_forward = delta_conv_forward;
    device->delta_conv_backward = delta_conv_backward;
}
