/* attention_tree_backward.cu: the backward pass of tree attention. With P the softmax's weights,
 *
 *     dV = P' dO        dS = P (dO V' - rowsum(dO O)) / sqrt(dim)        dQ = dS K    dK = dS' Q
 *
 * One kernel owns rows of dQ and another rows of dK and dV. Both recompute P, and so no sum is
 * shared between blocks: there are no atomics, and the bits are the same at every run. */
#include "kernels/cuda/attention_tree.cuh"
#include "kernels/cuda/sums.cuh"

namespace attention {

/* A block takes this many keys, or queries, at a time. Twice as many would not fit. */
template <int DIM> constexpr int STEP = WARP_ROWS<DIM>;
/* A stage holds two tiles of STEP rows, each of which is copied by half of the warps. */
template <int DIM> constexpr int COPIED_ROWS = 2 * STEP<DIM> / BLOCK_WARPS;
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
    static_assert(TERMS_GRAIN * ROW_LANES % TERMS_THREADS == 0, "blocks tile the padded tokens");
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

/* STEP consecutive keys and their values in shared memory. */
template <int DIM> struct KeyStage {
    bf16 keys[STEP<DIM> * DIM], values[STEP<DIM> * DIM];

    template <bool PIPELINING>
    __device__ __forceinline__ void fetch(const TreeKeys &source, int first_key) {
        bool takes_values = warp_id() % 2;
        int first_row = warp_id() / 2 * COPIED_ROWS<DIM>;
        int slot = source.slot(first_key + first_row + lane_id());
        copy_rows<COPIED_ROWS<DIM>>(Tile<DIM>{takes_values ? values : keys}.from_row(first_row),
                                    source.keys,
                                    takes_values ? slot + source.forest.heads.n_kv : slot);
        commit_copies<PIPELINING>();
    }
};

template <int DIM> struct QueryGradShared {
    bf16 queries[BLOCK_ROWS<DIM> * DIM], out_grads[BLOCK_ROWS<DIM> * DIM];
    KeyStage<DIM> stages[2];
    QueryTerms terms[BLOCK_ROWS<DIM>];
};

template <int DIM>
static __device__ __forceinline__ KeyTile step_after(KeyTile step, TreeKeys &source) {
    int first = step.first + STEP<DIM>;
    if (first % TILE_KEYS == 0 || first > source.last_token) return source.next_tile();
    return {first, step.masked};
}

/* dQ = dS K, which overwrites the query heads of dqkv [n, n_query + 2 n_kv, DIM]. On the forward
 * pass's grid: a warp keeps WARP_ROWS rows of dQ in registers while the keys pass,
 * double-buffered. */
template <int DIM, bool PIPELINING>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    query_grad_kernel(bf16 *dqkv, const bf16 *dout, const QueryTerms *all_terms, Forest forest) {
    using Scores = Fragment<WARP_ROWS<DIM>, STEP<DIM>>;
    QueryRows rows = forest_rows(forest);
    int first_row = forest_first_row<DIM>();
    TreeKeys source(forest, rows, first_row, BLOCK_ROWS<DIM>);

    DYNAMIC_SHARED(QueryGradShared<DIM>, shared);
    Tile<DIM> queries = Tile<DIM>{shared->queries}.from_row(warp_id() * WARP_ROWS<DIM>);
    Tile<DIM> out_grads = Tile<DIM>{shared->out_grads}.from_row(warp_id() * WARP_ROWS<DIM>);

    int lane_row = first_row + own_row<DIM>(), lane_token = rows.token(lane_row);
    int grad_slot = rows.if_present(lane_row, rows.qkv_slot(lane_row));
    copy_rows<WARP_ROWS<DIM>>(queries, forest.qkv, rows.qkv_slot(lane_row));
    copy_rows<WARP_ROWS<DIM>>(out_grads, dout, rows.out_slot(lane_row));
    if (lane_id() < WARP_ROWS<DIM>)
        shared->terms[own_row<DIM>()] =
            all_terms[rows.head(lane_row) * terms_stride(forest.n) + lane_token];
    auto terms = [&](int r) { return shared->terms[warp_id() * WARP_ROWS<DIM> + Scores::row(r)]; };

    Fragment<WARP_ROWS<DIM>, DIM> query_grads = {};
    KeyTile step = source.next_tile();
    shared->stages[0].template fetch<PIPELINING>(source, step.first);
    for (int buffer = 0; step.first >= 0; buffer ^= 1) {
        KeyTile next = step_after<DIM>(step, source);
        cp_async_wait<0>();
        __syncthreads(); /* these keys have landed, and the other stage is free */
        if (next.first >= 0)
            shared->stages[buffer ^ 1].template fetch<PIPELINING>(source, next.first);
        Tile<DIM> keys = {shared->stages[buffer].keys}, values = {shared->stages[buffer].values};
        Scores scores = row_products<WARP_ROWS<DIM>, STEP<DIM>>(queries, keys);
        if (step.masked) source.mask(scores, step.first, lane_token);
        Scores grads = row_products<WARP_ROWS<DIM>, STEP<DIM>>(out_grads, values);
        grads.for_each([&](float &grad, int r, int c) {
            grad = weight_of<DIM>(scores.at(r, c), terms(r)) * (grad - terms(r).delta);
        });
        add_weighted_rows(query_grads, Operand<WARP_ROWS<DIM>, STEP<DIM>>(grads), keys);
        step = next;
    }
    query_grads.for_each([](float &grad, int, int) { grad *= SCORE_SCALE<DIM>; });
    store_rows(dqkv, grad_slot, query_grads, queries);
}

/* One head's STEP consecutive queries in shared memory. */
template <int DIM> struct QueryStage {
    bf16 queries[STEP<DIM> * DIM], out_grads[STEP<DIM> * DIM];
    QueryTerms terms[STEP<DIM>];

    template <bool PIPELINING>
    __device__ __forceinline__ void fetch(const Forest &forest, const bf16 *dout,
                                          const QueryTerms *all_terms, int head, int first_token) {
        int first_row = warp_id() / 2 * COPIED_ROWS<DIM>;
        int token = min(first_token + first_row + lane_id(), forest.n - 1);
        bool takes_grads = warp_id() % 2;
        copy_rows<COPIED_ROWS<DIM>>(
            Tile<DIM>{takes_grads ? out_grads : queries}.from_row(first_row),
            takes_grads ? dout : forest.qkv,
            token * (takes_grads ? forest.heads.n_query : qkv_heads(forest.heads)) + head);
        int pair = 2 * threadIdx.x;
        if (pair < STEP<DIM>)
            cp_async_16(&terms[pair],
                        &all_terms[head * terms_stride(forest.n) + first_token + pair], true);
        commit_copies<PIPELINING>();
    }
};

/* Transposed: keys are rows. */
template <int DIM> using KeyScores = Fragment<WARP_ROWS<DIM>, STEP<DIM>>;

/* One warp's KeyScores, on their way to the same lanes of another. */
template <int DIM> struct ScoreExchange {
    static constexpr int COLUMN_BLOCKS = STEP<DIM> / 8,
                         BLOCKS = WARP_ROWS<DIM> / 16 * COLUMN_BLOCKS;
    float4 blocks[BLOCKS][WARP_LANES];

    __device__ __forceinline__ void put(const KeyScores<DIM> &scores) {
#pragma unroll
        for (int b = 0; b < BLOCKS; b++) {
            const float *from = scores.blocks[b / COLUMN_BLOCKS][b % COLUMN_BLOCKS];
            blocks[b][lane_id()] = make_float4(from[0], from[1], from[2], from[3]);
        }
    }

    __device__ __forceinline__ void multiply(KeyScores<DIM> &scores) const {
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
template <int DIM>
constexpr int BLOCK_KEYS = WARP_PAIRS *WARP_ROWS<DIM>; /* a tile, or half of one */

template <int DIM> struct KeyGradShared {
    bf16 rows[BLOCK_ROWS<DIM> * DIM]; /* each warp's keys or values, and at last its gradients */
    QueryStage<DIM> stages[2];
    ScoreExchange<DIM> weights[WARP_PAIRS];
    int ends[BLOCK_KEYS<DIM>];
};

static_assert(std::max({sizeof(QueryGradShared<128>), sizeof(KeyGradShared<128>),
                        sizeof(QueryGradShared<256>), sizeof(KeyGradShared<256>)}) <=
              MAX_SHARED_BYTES);

template <int DIM>
static __device__ __forceinline__ void mask_queries(KeyScores<DIM> &scores, const int *ends,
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
 * dV = P' dO, on a grid of (query heads, runs of BLOCK_KEYS). Every token sees a shared prefix, so
 * one block for a whole group of heads would run long after the others had finished.
 *
 * A pair of warps takes WARP_ROWS keys. One keeps K in registers, and makes P and dV. The other
 * keeps V, and makes dS and dK. A warp that made both could hold half the keys and neither K nor V,
 * and would read shared memory twice as much for each mma. */
template <int DIM, bool PIPELINING>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    key_grad_kernel(bf16 *head_grads, const bf16 *dout, const QueryTerms *terms, Forest forest) {
    DYNAMIC_SHARED(KeyGradShared<DIM>, shared);
    Heads heads = forest.heads;
    int head = blockIdx.x, first_token = blockIdx.y * BLOCK_KEYS<DIM>;
    EndRange range = forest.end_ranges[first_token / TILE_KEYS];
    int pair = warp_id() % WARP_PAIRS, first_key = first_token + pair * WARP_ROWS<DIM>;
    bool makes_weights = warp_id() < WARP_PAIRS;

    Tile<DIM> own_rows = Tile<DIM>{shared->rows}.from_row(warp_id() * WARP_ROWS<DIM>);
    int key = first_key + lane_id() % WARP_ROWS<DIM>;
    int slot = min(key, forest.n - 1) * qkv_heads(heads) + heads.n_query + head / group_size(heads);
    int grad_slot = key < forest.n ? (2 * key + makes_weights) * heads.n_query + head : -1;
    if (makes_weights && lane_id() < WARP_ROWS<DIM>)
        shared->ends[own_row<DIM>()] = forest.ends[min(key, forest.n - 1)];
    copy_rows<WARP_ROWS<DIM>>(own_rows, forest.qkv, makes_weights ? slot : slot + heads.n_kv);
    shared->stages[0].template fetch<PIPELINING>(forest, dout, terms, head, first_token);
    cp_async_wait<0>();
    __syncwarp();
    Operand<WARP_ROWS<DIM>, DIM> held(own_rows);

    Fragment<WARP_ROWS<DIM>, DIM> grads = {};
    for (int token = first_token, buffer = 0; token < range.greatest;
         token += STEP<DIM>, buffer ^= 1) {
        cp_async_wait<0>();
        __syncthreads(); /* this stage has landed; the other, and `weights`, are free */
        if (token + STEP<DIM> < range.greatest)
            shared->stages[buffer ^ 1].template fetch<PIPELINING>(forest, dout, terms, head,
                                                                  token + STEP<DIM>);
        QueryStage<DIM> &stage = shared->stages[buffer];
        KeyScores<DIM> scores = {};
        add_row_products(scores, held, Tile<DIM>{makes_weights ? stage.queries : stage.out_grads});
        if (makes_weights) {
            int end_token = token + STEP<DIM>;
            if (token < first_token + BLOCK_KEYS<DIM> || end_token > range.least)
                mask_queries<DIM>(scores, shared->ends + pair * WARP_ROWS<DIM>, first_key, token);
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
        add_weighted_rows(grads, Operand<WARP_ROWS<DIM>, STEP<DIM>>(scores),
                          Tile<DIM>{makes_weights ? stage.out_grads : stage.queries});
    }

    if (!makes_weights) grads.for_each([](float &grad, int, int) { grad *= SCORE_SCALE<DIM>; });
    store_rows(head_grads, grad_slot, grads, own_rows);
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
        CUDA_RUN(cuda, (query_grad_kernel<DIM, PIPELINING>), forest_grid<DIM>(forest),
                 BLOCK_THREADS, sizeof(QueryGradShared<DIM>), bf16_of(dqkv), bf16_of(dout), terms,
                 forest);
        CUDA_RUN(cuda, (key_grad_kernel<DIM, PIPELINING>),
                 dim3(heads.n_query, divide_up(n, BLOCK_KEYS<DIM>)), BLOCK_THREADS,
                 sizeof(KeyGradShared<DIM>), head_grads, bf16_of(dout), terms, forest);
        sum_groups(cuda, bf16_of(dqkv) + heads_query_width(heads), heads_qkv_width(heads),
                   head_grads, heads, n);
    });
}

} // namespace attention
