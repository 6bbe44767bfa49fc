/* attention_flash.cuh: FlashAttention-2: attention by an online softmax, a tile of keys at a time,
 * for any source of keys. A source, such as TreeKeys, has:
 *
 *     keys                            a base pointer; each value is n_kv slots after its key
 *     slot(key)                       a key past the end gives the last one's
 *     mask(scores, first_key, token)  applies the mask; lane r gives row r's token
 *     next_tile()                     the next that any of the block's queries sees; one at least
 */
#ifndef KERNELS_CUDA_ATTENTION_FLASH_CUH
#define KERNELS_CUDA_ATTENTION_FLASH_CUH
#include <math.h>

#include "kernels/cuda/mma_tiles.cuh"

namespace attention {
using namespace tiles;

/* The launchers, and what they share */

void tree_forward(Device *device, Act *out, float *lse, const Act *qkv, const int32_t *ends,
                  Heads heads, int n);
void tree_backward(Device *device, Act *dqkv, const Act *dout, const Act *out, const float *lse,
                   const Act *qkv, const int32_t *ends, Heads heads, int n);

/* The two halves of paged_attention: the batch's first n_decode sequences, and the rest. */
void decode(Device *device, Act *out, const Act *qkv, const Act *kv, const PagedBatch *whole,
            Heads heads);
void prefill(Device *device, Act *out, const Act *qkv, const Act *kv, const PagedBatch *batch,
             Heads heads);

KERNEL_INLINE int group_size(Heads heads) { return heads.n_query / heads.n_kv; }
KERNEL_INLINE int qkv_heads(Heads heads) { return heads.n_query + 2 * heads.n_kv; }

/* With 32 rows to a warp, each operand read from shared memory feeds four mma, not two. */
template <int DIM> constexpr int WARP_ROWS = WARP_QUERIES(DIM);

/* What kernels are compiled for. A branch on pipelining would make the forward loop spill. */
template <int HEAD_SIZE, bool OVERLAPS, int FORWARD_WARP_ROWS = WARP_ROWS<HEAD_SIZE>>
struct Variant {
    static constexpr int DIM = HEAD_SIZE, ROWS = FORWARD_WARP_ROWS;
    static constexpr bool PIPELINING = OVERLAPS;
};

/* Calls `run` with the Variant of these heads on this device. Only heads of 128 have a small tile:
 * the narrower need none, and the wider have 16 rows already. */
template <typename Run> void with_variant(Device *device, Heads heads, const char *what, Run run) {
    bool pipelining = device->uses.pipelining;
    if (const char *reason = device->check_heads(device, heads))
        cuda_fail(cuda_of(device), what, reason);
    else if (heads.dim == 64)
        pipelining ? run(Variant<64, true>()) : run(Variant<64, false>());
    else if (heads.dim == 128 && device->caps.small_tiles)
        pipelining ? run(Variant<128, true, 16>()) : run(Variant<128, false, 16>());
    else if (heads.dim == 128)
        pipelining ? run(Variant<128, true>()) : run(Variant<128, false>());
    else
        pipelining ? run(Variant<256, true>()) : run(Variant<256, false>());
}

/* The loop */

constexpr int BLOCK_WARPS = 4, BLOCK_THREADS = BLOCK_WARPS * WARP_LANES;
constexpr int WARP_KEYS = TILE_KEYS / BLOCK_WARPS;
constexpr float LOG2_E = 1.44269504f, LN_2 = 0.69314718f;

/* A finite start keeps a row that has seen no key yet from subtracting infinities. */
constexpr float INITIAL_MAX = -1e30f;

/* 1 / sqrt(DIM) */
template <int DIM>
constexpr float SCORE_SCALE = DIM == 64    ? 0.125f
                              : DIM == 128 ? 0.08838834765f
                                           : 0.0625f;

struct KeyTile {
    int first;   /* negative after the last tile */
    bool masked; /* some key is masked for some query */
};

/* The queries that read one KV head, as rows: a token's whole group of heads, then the next
 * token's. Each tile of keys is then loaded once for the group. Rows past the end repeat the last
 * token, so they read valid memory, and are not written. */
struct QueryRows {
    Heads heads;
    int kv_head, first_token, n_tokens;

    __device__ int count() const { return n_tokens * group_size(heads); }
    __device__ int token(int row) const {
        return first_token + min(row / group_size(heads), n_tokens - 1);
    }
    __device__ int head(int row) const {
        return kv_head * group_size(heads) + row % group_size(heads);
    }
    __device__ int qkv_slot(int row) const { return token(row) * qkv_heads(heads) + head(row); }
    __device__ int out_slot(int row) const { return token(row) * heads.n_query + head(row); }
    __device__ int if_present(int row, int slot) const { return row < count() ? slot : -1; }
};

/* The unnormalised outputs of ROWS queries over the keys so far, rescaled whenever a maximum
 * rises. */
template <int ROWS, int DIM> struct OnlineSoftmax {
    static constexpr int OWN_ROWS = Fragment<ROWS, DIM>::OWN_ROWS;
    Fragment<ROWS, DIM> out = {};
    float running_max[OWN_ROWS]; /* the largest scaled score, times log2(e) */
    float total[OWN_ROWS] = {};  /* of 2^(scaled score - running_max), over this lane's columns */

    __device__ __forceinline__ OnlineSoftmax() {
#pragma unroll
        for (float &row_max : running_max) row_max = INITIAL_MAX;
    }

    /* `scores` are unscaled, and -infinity where masked. Returns the weights, with which the caller
     * adds the values to `out`. */
    template <int KEYS>
    __device__ __forceinline__ Operand<ROWS, KEYS> update(Fragment<ROWS, KEYS> &scores) {
        constexpr float SCALE_LOG2 = SCORE_SCALE<DIM> * LOG2_E;
#pragma unroll
        for (int r = 0; r < OWN_ROWS; r++) {
            float best = scores.at(r, 0), sum = 0.0f;
#pragma unroll
            for (int c = 1; c < scores.OWN_COLUMNS; c++) best = fmaxf(best, scores.at(r, c));
            best = fmaxf(over_lanes<Greatest>(best, 4) * SCALE_LOG2, running_max[r]);
#pragma unroll
            for (int c = 0; c < scores.OWN_COLUMNS; c++) {
                scores.at(r, c) = fast_exp2(scores.at(r, c) * SCALE_LOG2 - best);
                sum += scores.at(r, c);
            }
            float rescale = fast_exp2(running_max[r] - best);
            running_max[r] = best;
            total[r] = total[r] * rescale + sum;
#pragma unroll
            for (int c = 0; c < out.OWN_COLUMNS; c++) out.at(r, c) *= rescale;
        }
        return Operand<ROWS, KEYS>(scores);
    }

    /* Normalises and writes the rows as store_rows does, and lse[slot] unless `lse` is null. A row
     * that saw no key gets zeros and -infinity. */
    __device__ __forceinline__ void store(bf16 *base, float *lse, int slot, Tile<DIM> scratch) {
        float inverse[OWN_ROWS];
#pragma unroll
        for (int r = 0; r < OWN_ROWS; r++) {
            float sum = over_lanes<Sum>(total[r], 4);
            inverse[r] = sum == 0.0f ? 0.0f : __fdividef(1.0f, sum);
            int row_slot = __shfl_sync(ALL_LANES, slot, out.row(r));
            if (lse && row_slot >= 0 && lane_id() % 4 == 0)
                lse[row_slot] = (running_max[r] + __log2f(sum)) * LN_2;
        }
        out.for_each([&](float &sum, int r, int) { sum *= inverse[r]; });
        store_rows(base, slot, out, scratch);
    }
};

/* Sets a score to -infinity unless key <= position < end_of(c), for the key in the lane's column c.
 * Lane r gives the position of row r's query among the keys. */
template <int ROWS, int KEYS, typename EndOf>
static __device__ __forceinline__ void mask_scores(Fragment<ROWS, KEYS> &scores, int first_key,
                                                   int lane_position, EndOf end_of) {
    int positions[ROWS / 8];
#pragma unroll
    for (int r = 0; r < scores.OWN_ROWS; r++)
        positions[r] = __shfl_sync(ALL_LANES, lane_position, scores.row(r));
#pragma unroll
    for (int c = 0; c < scores.OWN_COLUMNS; c++) {
        int key = first_key + scores.column(c), end = end_of(c);
#pragma unroll
        for (int r = 0; r < scores.OWN_ROWS; r++)
            if (positions[r] < key || positions[r] >= end) scores.at(r, c) = -INFINITY;
    }
}

/* Keys or values, and the tile that they pass through. */
template <int DIM> struct TileLoader {
    Tile<DIM> tile;
    const bf16 *base;
    int offset; /* in slots; a second base would cost two more registers */

    template <bool PIPELINING> __device__ __forceinline__ void fetch(int slot) const {
        copy_rows<WARP_KEYS>(tile.from_row(warp_id() * WARP_KEYS), base, slot + offset);
        commit_copies<PIPELINING>();
    }
};

/* With ROWS to a warp. */
template <int ROWS> constexpr int BLOCK_ROWS = BLOCK_WARPS *ROWS;

/* Of the block's, the one that this lane gives. */
template <int ROWS> static __device__ __forceinline__ int own_row() {
    return warp_id() * ROWS + lane_id() % ROWS;
}

template <int DIM, int ROWS>
constexpr int FORWARD_SHARED_BYTES = (BLOCK_ROWS<ROWS> + 2 * TILE_KEYS) * Tile<DIM>::ROW_BYTES;
static_assert(FORWARD_SHARED_BYTES<128, 16> <= PAIRED_SHARED_BYTES &&
              FORWARD_SHARED_BYTES<128, 32> == WIDE_TILE_BYTES);

/* A block's attention for BLOCK_ROWS rows from `first_row`. `lse` may be null. Keys load while
 * values are in use, and values while keys are. */
template <int ROWS, bool PIPELINING, int DIM, typename Source>
static __device__ __forceinline__ void attend(bf16 *out, float *lse, const bf16 *qkv,
                                              const QueryRows &rows, int first_row, Source &source,
                                              Tile<DIM> shared) {
    Tile<DIM> queries = shared.from_row(warp_id() * ROWS);
    TileLoader<DIM> keys = {shared.from_row(BLOCK_ROWS<ROWS>), source.keys, 0};
    TileLoader<DIM> values = {shared.from_row(BLOCK_ROWS<ROWS> + TILE_KEYS), source.keys,
                              rows.heads.n_kv};

    int lane_row = first_row + own_row<ROWS>(), lane_token = rows.token(lane_row);
    int out_slot = rows.if_present(lane_row, rows.out_slot(lane_row));
    copy_rows<ROWS>(queries, qkv, rows.qkv_slot(lane_row));

    OnlineSoftmax<ROWS, DIM> softmax;
    int own_key = warp_id() * WARP_KEYS + lane_id() % WARP_KEYS;
    KeyTile tile = source.next_tile();
    int slot = source.slot(tile.first + own_key);
    keys.template fetch<PIPELINING>(slot);
    do {
        cp_async_wait<0>();
        __syncthreads(); /* `keys` has landed, and `values` is free */
        values.template fetch<PIPELINING>(slot);
        KeyTile next = source.next_tile();
        if (next.first >= 0) slot = source.slot(next.first + own_key);
        auto scores = row_products<ROWS, TILE_KEYS>(queries, keys.tile);
        if (tile.masked) source.mask(scores, tile.first, lane_token);
        /* After the barrier, ptxas would interleave this with the next product, and spill. */
        auto weights = softmax.update(scores);

        cp_async_wait<0>();
        __syncthreads(); /* `values` has landed, and `keys` is free */
        if (next.first >= 0) keys.template fetch<PIPELINING>(slot);
        add_weighted_rows(softmax.out, weights, values.tile);
        tile = next;
    } while (tile.first >= 0);
    softmax.store(out, lse, out_slot, queries);
}

} // namespace attention
#endif
