/* attention_tree.cuh: the keys of a token forest, where i sees j when j <= i < ends[j]. */
#ifndef KERNELS_CUDA_ATTENTION_TREE_CUH
#define KERNELS_CUDA_ATTENTION_TREE_CUH
#include "kernels/cuda/attention_flash.cuh"

namespace attention {

/* The least and greatest `ends` of a tile of keys. */
struct EndRange {
    int least, greatest;
};
static_assert(sizeof(EndRange) == 2 * sizeof(int), "end_ranges_bytes");

struct Forest {
    const bf16 *qkv;
    const int32_t *ends;
    const EndRange *end_ranges;
    Heads heads;
    int n;
};

/* Launches the kernel that fills `end_ranges`, which has end_ranges_bytes(n). */
Forest prepare_forest(CudaDevice *cuda, void *end_ranges, const Act *qkv, const int32_t *ends,
                      Heads heads, int n);

/* A source of keys for the queries from `first_token` to `last_token`. It skips the tiles whose
 * subtrees have all closed by then, testing 32 tiles at a time. */
struct TreeKeys {
    const Forest &forest;
    const bf16 *keys;
    int first_token, last_token;
    int window = -WARP_LANES;           /* the tile that bit 0 stands for */
    unsigned unvisited = 0, masked = 0; /* a bit for each tile */

    __device__ TreeKeys(const Forest &forest, int kv_head, int first_token, int last_token)
        : forest(forest),
          keys(forest.qkv + ptrdiff_t{forest.heads.n_query + kv_head} * forest.heads.dim),
          first_token(first_token), last_token(last_token) {}

    __device__ int slot(int key) const { return min(key, forest.n - 1) * qkv_heads(forest.heads); }

    /* Each lane reads two of the tile's ends, and shuffles take them to their columns. */
    template <int ROWS, int KEYS>
    __device__ __forceinline__ void mask(Fragment<ROWS, KEYS> &scores, int first_key,
                                         int token) const {
        int key = first_key + 2 * lane_id(), last = forest.n - 1;
        int ends[2] = {__ldg(&forest.ends[min(key, last)]),
                       __ldg(&forest.ends[min(key + 1, last)])};
        mask_scores(scores, first_key, token, [&](int c) {
            return __shfl_sync(ALL_LANES, ends[c % 2], c / 2 * 4 + lane_id() % 4);
        });
    }

    __device__ __forceinline__ KeyTile next_tile() {
        while (!unvisited) {
            window += WARP_LANES;
            if (window * TILE_KEYS > last_token) return {-1, false};
            int tile = window + lane_id(), first_key = tile * TILE_KEYS;
            EndRange range = first_key <= last_token ? forest.end_ranges[tile] : EndRange{};
            unvisited = __ballot_sync(ALL_LANES, range.greatest > first_token);
            masked = __ballot_sync(ALL_LANES, first_key + TILE_KEYS - 1 > first_token ||
                                                  range.least <= last_token);
        }
        int bit = __ffs(static_cast<int>(unvisited)) - 1;
        unvisited &= unvisited - 1;
        return {(window + bit) * TILE_KEYS, (masked >> bit & 1) != 0};
    }
};

/* The block's tile of queries. Later ones tend to see more keys, so they go first. */
static __device__ __forceinline__ int last_first() {
    return static_cast<int>(gridDim.y - 1 - blockIdx.y);
}

} // namespace attention
#endif
