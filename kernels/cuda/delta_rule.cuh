/* delta_rule.cuh: the gated delta rule in chunks, on tensor cores. The symbols are those of
 * kernels/cpu/vector/delta_rule_backward.c, with T = (I + A)^-1 diag(beta).
 *
 * A first kernel makes T and P for all chunks at once. Only a scan then goes chunk by chunk. It
 * keeps the state transposed, [value_dim, key_dim], as slots do too. Its rows are independent, and
 * a warp holds 16 of them as fp32 accumulators, which are rounded only on their way into a product.
 */
#ifndef KERNELS_CUDA_DELTA_RULE_CUH
#define KERNELS_CUDA_DELTA_RULE_CUH
#include "kernels/cuda/mma_tiles.cuh"
#include "kernels/formulas.h"

namespace delta {
using namespace tiles;

constexpr int C = CHUNK_TOKENS, WARP_ROWS = 16, BLOCK_THREADS = C / WARP_ROWS * WARP_LANES;

/* Of one value head in one chunk. Past the chunk's end all are 0, so those tokens count nowhere. */
struct alignas(16) Decays {
    float logs[C]; /* G */
    float since[C], until[C];

    /* D_ij, in a chunk of `n` tokens. */
    __device__ float between(int i, int j, int n) const {
        return j <= i && i < n ? __expf(logs[i] - logs[j]) : 0.0f;
    }
};

/* As the first kernel leaves it. The squares are in a Tile's order. */
struct Prepared {
    bf16 t[C * C], p[C * C];
    Decays decays;
};
static_assert(sizeof(Prepared) == DELTA_PREPARED_BYTES);

/* The operands of a kernel, whose chunks are those of the walks that do not decode. */
struct Rule {
    const bf16 *mixed, *gates;
    DeltaNet net;
    Recurrence recurrence;
    Prepared *prepared; /* [n_chunks - n_decode, n_value] */

    /* Among those of all chunks and value heads. */
    __device__ size_t index(int chunk, int head) const {
        return static_cast<size_t>(chunk - recurrence.n_decode) * net.heads.n_value + head;
    }
    /* As a slot of mma_tiles.cuh: the query that a value head reads. Its key is n_key further on.
     */
    __device__ int query_slot(int token, int head) const {
        return token * (2 * net.heads.n_key + net.heads.n_value) +
               head / (net.heads.n_value / net.heads.n_key);
    }
    __device__ int value_slot(int token, int head) const {
        return token * (2 * net.heads.n_key + net.heads.n_value) + 2 * net.heads.n_key + head;
    }
    __device__ size_t gate_at(int token, int head) const {
        return static_cast<size_t>(token) * delta_gates_width(net.heads) + head;
    }
    __device__ DeltaGate gate(int token, int head) const {
        const bf16 *row = gates + gate_at(token, head);
        return delta_gate(__bfloat162float(row[delta_b_column(net.heads)]),
                          __bfloat162float(row[delta_a_column(net.heads)]), &net, head);
    }
};

/* A warp copies WARP_ROWS rows of a chunk, and lane r gives the r-th. Rows past its end repeat its
 * last token. */
static __device__ __forceinline__ int own_row() {
    return warp_id() * WARP_ROWS + lane_id() % WARP_ROWS;
}
static __device__ __forceinline__ int own_token(const DeltaChunk &chunk) {
    return chunk.first + min(own_row(), chunk.n_tokens - 1);
}

template <int DIM> static __device__ __forceinline__ Tile<DIM> own_rows(bf16 *tile) {
    return Tile<DIM>{tile}.from_row(warp_id() * WARP_ROWS);
}

template <int DIM> struct QueriesAndKeys {
    bf16 queries[C * DIM], keys[C * DIM];

    __device__ __forceinline__ void fetch(const Rule &rule, const DeltaChunk &chunk, int head) {
        int slot = rule.query_slot(own_token(chunk), head);
        copy_rows<WARP_ROWS>(own_rows<DIM>(queries), rule.mixed, slot);
        copy_rows<WARP_ROWS>(own_rows<DIM>(keys), rule.mixed, slot + rule.net.heads.n_key);
    }
};

template <typename T> static __device__ __forceinline__ void fetch_whole(T *to, const T *from) {
    for (size_t at = size_t{threadIdx.x} * 16; at < sizeof(T); at += size_t{BLOCK_THREADS} * 16)
        cp_async_16(reinterpret_cast<char *>(to) + at, reinterpret_cast<const char *>(from) + at,
                    true);
}

static __device__ __forceinline__ void await_fetches() {
    cp_async_commit();
    cp_async_wait<0>();
    __syncthreads(); /* what was fetched has landed */
}

/* The scans, on a grid of (tiles of C value columns, value heads, walks). */

/* A warp's rows of the state, or of its gradient. */
template <int DIM> struct State : Fragment<WARP_ROWS, DIM> {
    /* Where they start in an array of states. */
    static __device__ __forceinline__ size_t start(size_t state) {
        return (state * DIM + blockIdx.x * C + warp_id() * WARP_ROWS) * DIM;
    }

    /* Calls visit(a pair of its elements, their place in such an array). */
    template <typename T, typename Visit>
    __device__ __forceinline__ void for_each_pair(T *array, size_t state, Visit visit) {
        array += start(state);
        this->for_each([&](float &element, int r, int c) {
            if (c % 2 == 0) visit(&element, array + this->row(r) * DIM + this->column(c));
        });
    }

    __device__ __forceinline__ void clear() {
        this->for_each([](float &element, int, int) { element = 0.0f; });
    }
    __device__ __forceinline__ void add_from(const float *states, size_t state) {
        for_each_pair(states, state, [](float *pair, const float *place) {
            float2 stored = *reinterpret_cast<const float2 *>(place);
            pair[0] += stored.x, pair[1] += stored.y;
        });
    }
    __device__ __forceinline__ void store(float *states, size_t state, bool accumulate = false) {
        for_each_pair(states, state, [&](const float *pair, float *place) {
            float2 old = accumulate ? *reinterpret_cast<float2 *>(place) : make_float2(0.0f, 0.0f);
            *reinterpret_cast<float2 *>(place) = make_float2(old.x + pair[0], old.y + pair[1]);
        });
    }
    __device__ __forceinline__ void store(bf16 *states, size_t state) {
        for_each_pair(states, state, [](const float *pair, bf16 *place) {
            *reinterpret_cast<uint32_t *>(place) = narrow_pair(pair);
        });
    }
};

/* Likewise transposed: a warp's value columns, by the chunk's tokens. */
using ByTokens = Fragment<WARP_ROWS, C>;

static __device__ __forceinline__ void scale_tokens(ByTokens &x, const float *factors,
                                                    float sign = 1.0f) {
    x.for_each([&](float &element, int, int c) { element *= sign * factors[x.column(c)]; });
}

template <int DIM> struct ScanShared {
    QueriesAndKeys<DIM> rows;
    bf16 values[C * C]; /* the block's columns of an input, and then of an output */
    Prepared prepared;

    /* `slot` is that of the whole head of the thread's own_token in `from`. */
    __device__ __forceinline__ void fetch(const Rule &rule, int c, const bf16 *from, int slot) {
        __syncthreads(); /* the last chunk is done with */
        rows.fetch(rule, rule.recurrence.chunks[c], blockIdx.y);
        copy_rows<WARP_ROWS>(own_rows<C>(values), from, slot * (DIM / C) + blockIdx.x);
        fetch_whole(&prepared, rule.prepared + rule.index(c, blockIdx.y));
        await_fetches();
    }

    __device__ __forceinline__ bf16 &value(int r, int c) {
        return Tile<C>{values}.at(ByTokens::column(c), warp_id() * WARP_ROWS + ByTokens::row(r));
    }

    /* Writes the block's columns of the chunk's rows. `slot` is as above. */
    __device__ __forceinline__ void write(bf16 *to, int slot, ByTokens &x,
                                          const DeltaChunk &chunk) {
        x.for_each(
            [&](const float &element, int r, int c) { value(r, c) = __float2bfloat16(element); });
        __syncthreads(); /* every warp's columns are in */
        write_rows<WARP_ROWS>(to,
                              own_row() < chunk.n_tokens ? slot * (DIM / C) + int(blockIdx.x) : -1,
                              own_rows<C>(values));
    }
};

/* These three launch for heads of 64 or 128, and fail the device otherwise. */

/* Fills `prepared`, at the start of a workspace of `n_bytes`, or leaves it NULL on failure. */
Rule prepare(CudaDevice *cuda, size_t n_bytes, const Act *mixed, const Act *gates,
             const DeltaNet *net, const Recurrence *recurrence);
/* Without `first_states`, `out` [n, value width] gets O. Otherwise it gets U, and they get each
 * chunk's S'. */
void scan(CudaDevice *cuda, bf16 *out, bf16 *first_states, float *states, const Rule &rule);
void backward(Device *device, Act *dmixed, Act *dgates, float *states, const Act *dout,
              const Act *mixed, const Act *gates, const DeltaNet *net,
              const Recurrence *recurrence);

static inline dim3 scan_grid(const Rule &rule) {
    return dim3(rule.net.heads.value_dim / C, rule.net.heads.n_value,
                rule.recurrence.n_walks - rule.recurrence.n_decode);
}

static inline dim3 chunk_grid(const Rule &rule) {
    return dim3(rule.recurrence.n_chunks - rule.recurrence.n_decode, rule.net.heads.n_value);
}

/* Calls `run` with the heads' size as a constant. */
template <typename Run> void with_dim(CudaDevice *cuda, DeltaHeads heads, Run run) {
    if (const char *reason = cuda->base.check_delta_heads(&cuda->base, heads))
        cuda_fail(cuda, "the delta rule", reason);
    else if (heads.key_dim == 64)
        run(std::integral_constant<int, 64>());
    else
        run(std::integral_constant<int, 128>());
}

} // namespace delta
#endif
