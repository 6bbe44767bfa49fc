/* attention_prefill.cu: chunked prefill: causal attention of several queries a sequence over the
 * paged KV cache, by the same FlashAttention loop as the tree's. */
#include "kernels/cuda/attention_flash.cuh"

namespace attention {

static __device__ __forceinline__ QueryRows sequence_rows(const PagedBatch &batch, int sequence,
                                                          Heads heads, int kv_head) {
    int first_token = batch.query_starts[sequence];
    return {heads, kv_head, first_token, batch.query_starts[sequence + 1] - first_token};
}

/* A source of one KV head's keys in one sequence, for `n_rows` rows from `first_row`. */
struct PagedKeys {
    const bf16 *keys;
    const int32_t *pages;
    int page_heads;
    int token_to_key; /* from a query's row of `qkv` to its own place among the keys */
    int first_position, n_keys, next_key = 0;

    __device__ PagedKeys(const bf16 *kv, const PagedBatch &batch, int sequence,
                         const QueryRows &rows, int first_row, int n_rows)
        : keys(kv + ptrdiff_t{rows.kv_head} * rows.heads.dim),
          pages(batch.pages + batch.page_starts[sequence]), page_heads(2 * rows.heads.n_kv),
          token_to_key(batch.page_starts[sequence + 1] - batch.page_starts[sequence] -
                       rows.first_token - rows.n_tokens),
          first_position(position(rows.token(first_row))),
          n_keys(position(rows.token(first_row + n_rows - 1)) + 1) {}

    __device__ int slot(int key) const { return __ldg(&pages[min(key, n_keys - 1)]) * page_heads; }
    __device__ int position(int token) const { return token + token_to_key; }

    template <typename Scores>
    __device__ __forceinline__ void mask(Scores &scores, int first_key, int token) const {
        mask_scores(scores, first_key, position(token), [](int) { return INT32_MAX; });
    }

    __device__ KeyTile next_tile() {
        if (next_key >= n_keys) return {-1, false};
        next_key += TILE_KEYS;
        return {next_key - TILE_KEYS, next_key - 1 > first_position};
    }
};

/* Numbers the tiles of rows through the sequences that prefill, leaving at most one tile of each
 * unused. This is the first tile of the one at `place` among them, which has `n_earlier` queries of
 * the others before it. */
template <int ROWS> KERNEL_INLINE int first_tile(int place, int n_earlier, Heads heads) {
    return n_earlier * group_size(heads) / BLOCK_ROWS<ROWS> + place;
}

/* The place of the sequence that has `tile`. */
template <int ROWS>
static __device__ __forceinline__ int find_place(const PagedBatch &batch, Heads heads, int tile) {
    const int32_t *starts = batch.query_starts + batch.n_decode;
    int place = 0, end = batch.n_sequences - batch.n_decode;
    while (end - place > 1) {
        int middle = (place + end) / 2;
        if (first_tile<ROWS>(middle, starts[middle] - batch.n_decode, heads) <= tile)
            place = middle;
        else
            end = middle;
    }
    return place;
}

/* out [n_queries, n_query, DIM] = softmax(Q K' / sqrt(DIM)) V, where a query sees its sequence's
 * keys in kv [n_pages, 2 n_kv, DIM] up to its own. Overwrites the rows of sequences that prefill.
 *
 * On a grid of (KV heads, tiles of BLOCK_ROWS QueryRows), ROWS to a warp. A sequence's later
 * rows see more keys, and go first. */
template <int DIM, int ROWS, bool PIPELINING>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    prefill_kernel(bf16 *out, const bf16 *qkv, const bf16 *kv, PagedBatch batch, Heads heads) {
    DYNAMIC_SHARED(bf16, shared);
    int tile = static_cast<int>(gridDim.y - 1 - blockIdx.y);
    int place = find_place<ROWS>(batch, heads, tile), sequence = batch.n_decode + place;
    QueryRows rows = sequence_rows(batch, sequence, heads, blockIdx.x);
    int first_row = (tile - first_tile<ROWS>(place, rows.first_token - batch.n_decode, heads)) *
                    BLOCK_ROWS<ROWS>;
    if (first_row >= rows.count()) return;
    PagedKeys source(kv, batch, sequence, rows, first_row, BLOCK_ROWS<ROWS>);
    attend<ROWS, PIPELINING>(out, nullptr, qkv, rows, first_row, source, Tile<DIM>{shared});
}

void prefill(Device *device, Act *out, const Act *qkv, const Act *kv, const PagedBatch *batch,
             Heads heads) {
    CudaDevice *cuda = cuda_of(device);
    with_variant(device, heads, "paged_attention", [&](auto variant) {
        constexpr int DIM = decltype(variant)::DIM, ROWS = decltype(variant)::ROWS;
        constexpr int SHARED_BYTES = FORWARD_SHARED_BYTES<DIM, ROWS>;
        constexpr bool PIPELINING = decltype(variant)::PIPELINING;
        if (!allow_shared(cuda, prefill_kernel<DIM, ROWS, PIPELINING>, SHARED_BYTES)) return;
        dim3 grid(heads.n_kv, first_tile<ROWS>(batch->n_sequences - batch->n_decode,
                                               batch->n_queries - batch->n_decode, heads));
        CUDA_RUN(cuda, (prefill_kernel<DIM, ROWS, PIPELINING>), grid, BLOCK_THREADS, SHARED_BYTES,
                 bf16_of(out), bf16_of(qkv), bf16_of(kv), *batch, heads);
    });
}

} // namespace attention
