/* attention_tree_backward.cu: the backward pass of tree attention. With P the softmax's weights,
 *
 *     dV = P' dO        dS = P (dO V' - rowsum(dO O)) / sqrt(dim)        dQ = dS K    dK = dS' Q
 *
 * One kernel owns rows of dQ and another rows of dK and dV. Both recompute P, and so no sum is
 * shared between blocks: there are no atomics, and the bits are the same at every run. */
#include "kernels/cuda/attention_tree.cuh"

namespace attention {

/* A block takes this many at a time, or STEP_QUERIES. Twice as many would not fit in registers. */
constexpr int STEP_KEYS = 32;
constexpr int TERMS_THREADS = 256;

struct alignas(8) QueryTerms {
    float lse_log2; /* lse / ln 2 */
    float delta;    /* rowsum(dO O) */
};
static_assert(sizeof(QueryTerms) == 2 * sizeof(float), "terms_bytes");

/* terms [n_query, terms_stride] = {lse / ln 2, rowsum(dO O)}, from dout and out [n, n_query, DIM].
 * Overwrites. A thread takes a vector of `out`, on a grid of (padded tokens' vectors, query
 * heads). */
template <int DIM>
static __global__ void query_terms_kernel(QueryTerms *terms, const bf16 *dout, const bf16 *out,
                                          const float *lse, int n) {
    constexpr unsigned ROW_LANES = DIM / VECTOR;
    static_assert(STEP_QUERIES * ROW_LANES % TERMS_THREADS == 0, "blocks tile the padded tokens");
    size_t chunk = threadIdx.x % ROW_LANES;
    size_t token = (blockIdx.x * TERMS_THREADS + threadIdx.x) / ROW_LANES;
    QueryTerms own = {};
    if (token < static_cast<size_t>(n)) {
        size_t slot = token * gridDim.y + blockIdx.y, offset = slot * DIM + chunk * VECTOR;
        own = {lse[slot] * LOG2_E, total(load_floats(dout + offset) * load_floats(out + offset))};
    }
    own.delta = over_lanes<Sum>(own.delta, ROW_LANES);
    if (chunk == 0) terms[size_t{blockIdx.y} * terms_stride(n) + token] = own;
}

template <int DIM>
static __device__ __forceinline__ float weight_of(float score, QueryTerms terms) {
    return fast_exp2(score * (SCORE_SCALE<DIM> * LOG2_E) - terms.lse_log2);
}

/* STEP_KEYS consecutive keys and their values in shared memory. */
template <int DIM> struct KeyStage {
    bf16 keys[STEP_KEYS * DIM], values[STEP_KEYS * DIM];

    template <bool PIPELINING>
    __device__ __forceinline__ void fetch(const TreeKeys &source, int first_key) {
        constexpr int ROWS = STEP_KEYS / BLOCK_WARPS;
        int first_row = warp_id() * ROWS, slot = source.slot(first_key + first_row + lane_id());
        copy_rows<ROWS>(Tile<DIM>{keys}.from_row(first_row), source.keys, slot);
        copy_rows<ROWS>(Tile<DIM>{values}.from_row(first_row), source.keys,
                        slot + source.forest.heads.n_kv);
        commit_copies<PIPELINING>();
    }
};

template <int DIM> struct QueryGradShared {
    bf16 queries[BLOCK_ROWS * DIM], out_grads[BLOCK_ROWS * DIM];
    KeyStage<DIM> stages[2];
    QueryTerms terms[BLOCK_ROWS];
};

static __device__ __forceinline__ KeyTile step_after(KeyTile step, TreeKeys &source) {
    int first = step.first + STEP_KEYS;
    if (first % TILE_KEYS == 0 || first > source.last_token) return source.next_tile();
    return {first, step.masked};
}

/* dQ = dS K, which overwrites the query heads of dqkv [n, n_query + 2 n_kv, DIM]. On the forward
 * pass's grid: a warp keeps WARP_ROWS rows of dQ in registers while the keys pass,
 * double-buffered. */
template <int DIM, bool PIPELINING>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    query_grad_kernel(bf16 *dqkv, const bf16 *dout, const QueryTerms *all_terms, Forest forest) {
    using Scores = Fragment<WARP_ROWS, STEP_KEYS>;
    QueryRows rows = forest_rows(forest);
    int first_row = forest_first_row();
    TreeKeys source(forest, rows, first_row);

    DYNAMIC_SHARED(QueryGradShared<DIM>, shared);
    Tile<DIM> queries = Tile<DIM>{shared->queries}.from_row(warp_id() * WARP_ROWS);
    Tile<DIM> out_grads = Tile<DIM>{shared->out_grads}.from_row(warp_id() * WARP_ROWS);

    int lane_row = first_row + static_cast<int>(threadIdx.x), lane_token = rows.token(lane_row);
    int grad_slot = rows.if_present(lane_row, rows.qkv_slot(lane_row));
    copy_rows<WARP_ROWS>(queries, forest.qkv, rows.qkv_slot(lane_row));
    copy_rows<WARP_ROWS>(out_grads, dout, rows.out_slot(lane_row));
    shared->terms[threadIdx.x] =
        all_terms[rows.head(lane_row) * terms_stride(forest.n) + lane_token];
    auto terms = [&](int r) { return shared->terms[warp_id() * WARP_ROWS + Scores::row(r)]; };

    Fragment<WARP_ROWS, DIM> query_grads = {};
    KeyTile step = source.next_tile();
    shared->stages[0].template fetch<PIPELINING>(source, step.first);
    for (int buffer = 0; step.first >= 0; buffer ^= 1) {
        KeyTile next = step_after(step, source);
        cp_async_wait<0>();
        __syncthreads(); /* these keys have landed, and the other stage is free */
        if (next.first >= 0)
            shared->stages[buffer ^ 1].template fetch<PIPELINING>(source, next.first);
        Tile<DIM> keys = {shared->stages[buffer].keys}, values = {shared->stages[buffer].values};
        Scores scores = row_products<WARP_ROWS, STEP_KEYS>(queries, keys);
        if (step.masked) source.mask(scores, step.first, lane_token);
        Scores grads = row_products<WARP_ROWS, STEP_KEYS>(out_grads, values);
        grads.for_each([&](float &grad, int r, int c) {
            grad = weight_of<DIM>(scores.at(r, c), terms(r)) * (grad - terms(r).delta);
        });
        add_weighted_rows(query_grads, Operand<WARP_ROWS, STEP_KEYS>(grads), keys);
        step = next;
    }
    query_grads.for_each([](float &grad, int, int) { grad *= SCORE_SCALE<DIM>; });
    store_rows(dqkv, grad_slot, query_grads, queries);
}

/* One head's STEP_QUERIES consecutive queries in shared memory. */
template <int DIM> struct QueryStage {
    bf16 queries[STEP_QUERIES * DIM], out_grads[STEP_QUERIES * DIM];
    QueryTerms terms[STEP_QUERIES];

    template <bool PIPELINING>
    __device__ __forceinline__ void fetch(const Forest &forest, const bf16 *dout,
                                          const QueryTerms *all_terms, int head, int first_token) {
        constexpr int ROWS = STEP_QUERIES / BLOCK_WARPS;
        int first_row = warp_id() * ROWS;
        int token = min(first_token + first_row + lane_id(), forest.n - 1);
        copy_rows<ROWS>(Tile<DIM>{queries}.from_row(first_row), forest.qkv,
                        token * qkv_heads(forest.heads) + head);
        copy_rows<ROWS>(Tile<DIM>{out_grads}.from_row(first_row), dout,
                        token * forest.heads.n_query + head);
        int pair = 2 * threadIdx.x;
        if (pair < STEP_QUERIES)
            cp_async_16(&terms[pair],
                        &all_terms[head * terms_stride(forest.n) + first_token + pair], true);
        commit_copies<PIPELINING>();
    }
};

/* Transposed: keys are rows. */
using KeyScores = Fragment<WARP_ROWS, STEP_QUERIES>;

/* One warp's KeyScores, on their way to the same lanes of another. */
struct ScoreExchange {
    static constexpr int COLUMN_BLOCKS = STEP_QUERIES / 8, BLOCKS = WARP_ROWS / 16 * COLUMN_BLOCKS;
    float4 blocks[BLOCKS][WARP_LANES];

    __device__ __forceinline__ void put(const KeyScores &scores) {
#pragma unroll
        for (int b = 0; b < BLOCKS; b++) {
            const float *from = scores.blocks[b / COLUMN_BLOCKS][b % COLUMN_BLOCKS];
            blocks[b][lane_id()] = make_float4(from[0], from[1], from[2], from[3]);
        }
    }

    __device__ __forceinline__ void multiply(KeyScores &scores) const {
#pragma unroll
        for (int b = 0; b < BLOCKS; b++) {
            float *to = scores.blocks[b / COLUMN_BLOCKS][b % COLUMN_BLOCKS];
            float4 factors = blocks[b][lane_id()];
            to[0] *= factors.x;
            to[1] *= factors.y;
            to[2] *= factors.z;
            to[3] *= factors.w;
        }
    }
};

constexpr int WARP_PAIRS = BLOCK_WARPS / 2;
static_assert(WARP_PAIRS * WARP_ROWS == TILE_KEYS, "a block takes one tile of keys");

template <int DIM> struct KeyGradShared {
    bf16 rows[BLOCK_ROWS * DIM]; /* each warp's keys or values, and at last its gradients */
    QueryStage<DIM> stages[2];
    ScoreExchange weights[WARP_PAIRS];
    int ends[TILE_KEYS];
};

static_assert(sizeof(QueryGradShared<128>) <= 99 << 10 && sizeof(KeyGradShared<128>) <= 99 << 10,
              "sm_86 and sm_89 allow a block 99 KB of shared memory");

static __device__ __forceinline__ void mask_queries(KeyScores &scores, const int *ends,
                                                    int first_key, int first_token) {
#pragma unroll
    for (int r = 0; r < scores.OWN_ROWS; r++) {
        int key = first_key + scores.row(r), end = ends[scores.row(r)];
#pragma unroll
        for (int c = 0; c < scores.OWN_COLUMNS; c++) {
            int token = first_token + scores.column(c);
            if (token < key || token >= end) scores.at(r, c) = -INFINITY;
        }
    }
}

/* Overwrites `head_grads` [n, 2, n_query, DIM] with each query head's share of dK = dS' Q, then of
 * dV = P' dO, on a grid of (query heads, tiles of keys). Every token sees a shared prefix, so one
 * block for a whole group of heads would run long after the others had finished.
 *
 * A pair of warps takes WARP_ROWS keys. One keeps K in registers, and makes P and dV. The other
 * keeps V, and makes dS and dK. A warp that made both could hold half the keys and neither K nor V,
 * and would read shared memory twice as much for each mma. */
template <int DIM, bool PIPELINING>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    key_grad_kernel(bf16 *head_grads, const bf16 *dout, const QueryTerms *terms, Forest forest) {
    DYNAMIC_SHARED(KeyGradShared<DIM>, shared);
    Heads heads = forest.heads;
    int head = blockIdx.x, first_token = blockIdx.y * TILE_KEYS;
    EndRange range = forest.end_ranges[blockIdx.y];
    int pair = warp_id() % WARP_PAIRS, first_key = first_token + pair * WARP_ROWS;
    bool makes_weights = warp_id() < WARP_PAIRS;

    Tile<DIM> own_rows = Tile<DIM>{shared->rows}.from_row(warp_id() * WARP_ROWS);
    int key = first_key + lane_id();
    int slot = min(key, forest.n - 1) * qkv_heads(heads) + heads.n_query + head / group_size(heads);
    int grad_slot = key < forest.n ? (2 * key + makes_weights) * heads.n_query + head : -1;
    if (makes_weights) shared->ends[threadIdx.x] = forest.ends[min(key, forest.n - 1)];
    copy_rows<WARP_ROWS>(own_rows, forest.qkv, makes_weights ? slot : slot + heads.n_kv);
    shared->stages[0].template fetch<PIPELINING>(forest, dout, terms, head, first_token);
    cp_async_wait<0>();
    __syncwarp();
    Operand<WARP_ROWS, DIM> held(own_rows);

    Fragment<WARP_ROWS, DIM> grads = {};
    for (int token = first_token, buffer = 0; token < range.greatest;
         token += STEP_QUERIES, buffer ^= 1) {
        cp_async_wait<0>();
        __syncthreads(); /* this stage has landed; the other, and `weights`, are free */
        if (token + STEP_QUERIES < range.greatest)
            shared->stages[buffer ^ 1].template fetch<PIPELINING>(forest, dout, terms, head,
                                                                  token + STEP_QUERIES);
        QueryStage<DIM> &stage = shared->stages[buffer];
        KeyScores scores = {};
        add_row_products(scores, held, Tile<DIM>{makes_weights ? stage.queries : stage.out_grads});
        if (makes_weights) {
            if (token < first_token + TILE_KEYS || token + STEP_QUERIES > range.least)
                mask_queries(scores, shared->ends + pair * WARP_ROWS, first_key, token);
            scores.for_each([&](float &score, int, int c) {
                score = weight_of<DIM>(score, stage.terms[scores.column(c)]);
            });
            shared->weights[pair].put(scores);
        } else {
            scores.for_each(
                [&](float &grad, int, int c) { grad -= stage.terms[scores.column(c)].delta; });
        }
        __syncthreads(); /* `weights` are written */
        if (!makes_weights) shared->weights[pair].multiply(scores);
        add_weighted_rows(grads, Operand<WARP_ROWS, STEP_QUERIES>(scores),
                          Tile<DIM>{makes_weights ? stage.out_grads : stage.queries});
    }

    if (!makes_weights) grads.for_each([](float &grad, int, int) { grad *= SCORE_SCALE<DIM>; });
    store_rows(head_grads, grad_slot, grads, own_rows);
}

/* dK and dV of a KV head = the sum of its group's shares in `head_grads`. Overwrites the key and
 * value heads of `dqkv`. A block takes a token. */
template <int DIM>
static __global__ void sum_groups_kernel(bf16 *dqkv, const bf16 *head_grads, Heads heads) {
    size_t token = blockIdx.x;
    int group = group_size(heads), width = heads_kv_width(heads);
    bf16 *sums = dqkv + token * heads_qkv_width(heads) + heads_query_width(heads);
    for (int i = first_vector(); i < width; i += block_span()) {
        const bf16 *shares = head_grads + (token * width + i / DIM * DIM) * group + i % DIM;
        Vector sum = {};
        for (int member = 0; member < group; member++)
            sum = sum + load_floats(shares + member * DIM);
        store_floats(sums + i, sum);
    }
}

void tree_backward(Device *device, Act *dqkv, const Act *dout, const Act *out, const float *lse,
                   const Act *qkv, const int32_t *ends, Heads heads, int n) {
    const char *what = "tree_attention_backward";
    CudaDevice *cuda = cuda_of(device);
    with_variant(device, heads, what, [&](auto variant) {
        constexpr int DIM = decltype(variant)::DIM;
        constexpr bool PIPELINING = decltype(variant)::PIPELINING;
        void *workspace = cuda_workspace(cuda, tree_backward_bytes(heads, n), what);
        if (!workspace ||
            !allow_shared(cuda, query_grad_kernel<DIM, PIPELINING>, sizeof(QueryGradShared<DIM>)) ||
            !allow_shared(cuda, key_grad_kernel<DIM, PIPELINING>, sizeof(KeyGradShared<DIM>)))
            return;
        auto *head_grads = static_cast<bf16 *>(workspace);
        char *after_grads = static_cast<char *>(workspace) + head_grads_bytes(heads, n);
        auto *terms = reinterpret_cast<QueryTerms *>(after_grads);
        Forest forest =
            prepare_forest(cuda, after_grads + terms_bytes(heads, n), qkv, ends, heads, n);

        dim3 terms_grid(terms_stride(n) * (DIM / VECTOR) / TERMS_THREADS, heads.n_query);
        CUDA_RUN(cuda, query_terms_kernel<DIM>, terms_grid, TERMS_THREADS, 0, terms, bf16_of(dout),
                 bf16_of(out), lse, n);
        CUDA_RUN(cuda, (query_grad_kernel<DIM, PIPELINING>), forest_grid(forest), BLOCK_THREADS,
                 sizeof(QueryGradShared<DIM>), bf16_of(dqkv), bf16_of(dout), terms, forest);
        CUDA_RUN(cuda, (key_grad_kernel<DIM, PIPELINING>),
                 dim3(heads.n_query, divide_up(n, TILE_KEYS)), BLOCK_THREADS,
                 sizeof(KeyGradShared<DIM>), head_grads, bf16_of(dout), terms, forest);
        CUDA_RUN(cuda, sum_groups_kernel<DIM>, n, row_threads(heads_kv_width(heads), BLOCK_THREADS),
                 0, bf16_of(dqkv), head_grads, heads);
    });
}

} // namespace attention
