/* attention_tree_backward.cu: the backward pass of tree attention. With P the softmax's weights,
 *
 *     dV = P' dO        dS = P (dO V' - rowsum(dO O)) / sqrt(dim)        dQ = dS K    dK = dS' Q
 *
 * One kernel owns rows of dK and dV, and leaves dS in the workspace. Another owns rows of dQ, and
 * reads it there. That makes five products, as in FlashAttention-2, but no sum is shared between
 * blocks: there are no atomics, and the bits are the same at every run. */
#include "kernels/cuda/attention_tree.cuh"
#include "kernels/cuda/sums.cuh"

namespace attention {

/* A block of keys takes this many queries at a time. Twice as many would not fit. */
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
    static_assert(TILE_KEYS * ROW_LANES % TERMS_THREADS == 0, "blocks tile the padded tokens");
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

/* The tiles of queries that have any within `range`. */
static __device__ __forceinline__ int end_tile(EndRange range) {
    return divide_up(range.greatest, TILE_KEYS);
}

/* starts [n_tiles + 1] = the squares of all earlier tiles of keys: each has one for every tile of
 * queries from its own to the last that sees it. Overwrites. On one warp. */
static __global__ void square_starts_kernel(int *starts, const EndRange *end_ranges, int n_tiles) {
    for (int first = 0, n_before = 0; first <= n_tiles; first += WARP_LANES) {
        int tile = first + lane_id();
        int own = tile < n_tiles ? end_tile(end_ranges[tile]) - tile : 0, sum = own;
        for (int distance = 1; distance < WARP_LANES; distance *= 2) {
            int below = __shfl_sync(ALL_LANES, sum, max(lane_id() - distance, 0));
            if (lane_id() >= distance) sum += below;
        }
        if (tile <= n_tiles) starts[tile] = n_before + sum - own;
        n_before += __shfl_sync(ALL_LANES, sum, WARP_LANES - 1);
    }
}

/* The transpose of dS, unscaled, for a band of tiles of keys and as many heads as there is room.
 * Only the device knows how many that is. So the host launches the rounds that a chain would need,
 * and the surplus do nothing. All tiles are one band, unless a chain's one head would not fit.
 *
 * A square's rows are keys. Within each STEP of its columns, a lane's own queries are neighbours,
 * so that it writes them at once. */
struct ScoreGrads {
    bf16 *squares; /* [heads of a round, count(), TILE_KEYS, TILE_KEYS] */
    const int *starts;
    int capacity, first_tile, end_tile, round_index;

    __device__ int count() const { return starts[end_tile] - starts[first_tile]; }

    /* The one that blockIdx.x picks in this round, or -1. */
    __device__ int head(int n_heads) const {
        int n_rounds = divide_up(n_heads, capacity / count());
        int at_once = divide_up(n_heads, n_rounds), place = static_cast<int>(blockIdx.x);
        int head = round_index * at_once + place;
        return place < at_once && head < n_heads ? head : -1;
    }

    __device__ int index(int key_tile, int query_tile) const {
        return static_cast<int>(blockIdx.x) * count() + starts[key_tile] - starts[first_tile] +
               query_tile - key_tile;
    }
    __device__ bf16 *square(int index) const { return squares + index * SQUARE_ELEMENTS; }

    /* The query, within its tile, of a square's column. */
    template <int DIM> static __device__ int query_of(int column) {
        constexpr int OWN = STEP<DIM> / 4;
        int t = column % STEP<DIM> / OWN, c = column % OWN;
        return column / STEP<DIM> * STEP<DIM> + 8 * (c / 2) + 2 * t + c % 2;
    }
};
static_assert(SQUARE_ELEMENTS == size_t{TILE_KEYS} * TILE_KEYS);

/* A tile of keys, and its square for the block's queries. */
template <int DIM> struct KeyStage {
    bf16 keys[TILE_KEYS * DIM], square[SQUARE_ELEMENTS];

    template <bool PIPELINING>
    __device__ __forceinline__ void fetch(const TreeKeys &source, const ScoreGrads &score_grads,
                                          int first_key) {
        int first_row = warp_id() * WARP_KEYS, row = own_row<WARP_KEYS>();
        copy_rows<WARP_KEYS>(Tile<DIM>{keys}.from_row(first_row), source.keys,
                             source.slot(first_key + row));
        copy_rows<WARP_KEYS>(Tile<TILE_KEYS>{square}.from_row(first_row),
                             score_grads.square(score_grads.index(first_key / TILE_KEYS,
                                                                  source.first_token / TILE_KEYS)),
                             row);
        commit_copies<PIPELINING>();
    }
};

/* Adds what earlier bands left in the rows of `dqkv`. Lane r gives the slot of row r, or -1. */
template <int ROWS, int DIM>
static __device__ __forceinline__ void add_stored(Fragment<ROWS, DIM> &grads, const bf16 *dqkv,
                                                  int slot) {
#pragma unroll
    for (int r = 0; r < grads.OWN_ROWS; r++) {
        ptrdiff_t row_slot = __shfl_sync(ALL_LANES, slot, grads.row(r));
        if (row_slot < 0) continue;
#pragma unroll
        for (int c = 0; c < grads.OWN_COLUMNS; c++)
            grads.at(r, c) += __bfloat162float(dqkv[row_slot * DIM + grads.column(c)]);
    }
}

/* dQ = dS K, in the round's query heads of dqkv [n, n_query + 2 n_kv, DIM]. The first band
 * overwrites, and the others accumulate. On a grid of (heads, tiles of queries from the band's
 * first): a warp keeps its rows of dQ in registers while the keys pass, double-buffered. */
template <int DIM, bool PIPELINING>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    query_grad_kernel(bf16 *dqkv, ScoreGrads score_grads, Forest forest) {
    constexpr int ROWS = TILE_KEYS / BLOCK_WARPS;
    DYNAMIC_SHARED(KeyStage<DIM>, stages);
    int head = score_grads.head(forest.heads.n_query),
        query_tile = score_grads.first_tile + last_first();
    if (head < 0) return;
    int first_token = query_tile * TILE_KEYS,
        end_key = min(query_tile + 1, score_grads.end_tile) * TILE_KEYS;
    TreeKeys source(forest, head / group_size(forest.heads), first_token, end_key - 1);
    source.window += score_grads.first_tile;

    Fragment<ROWS, DIM> grads = {};
    KeyTile tile = source.next_tile();
    if (tile.first >= 0)
        stages[0].template fetch<PIPELINING>(source, score_grads, tile.first);
    else if (score_grads.first_tile > 0)
        return;
    int buffer = 0;
    for (; tile.first >= 0; buffer ^= 1) {
        tile = source.next_tile();
        cp_async_wait<0>();
        __syncthreads(); /* these keys have landed, and the other stage is free */
        if (tile.first >= 0)
            stages[buffer ^ 1].template fetch<PIPELINING>(source, score_grads, tile.first);
        add_weighted_rows(grads,
                          Operand<ROWS, TILE_KEYS>(Transposed{stages[buffer].square, warp_id()}),
                          Tile<DIM>{stages[buffer].keys});
    }
    grads.for_each([](float &grad, int, int) { grad *= SCORE_SCALE<DIM>; });
    int token = first_token + ScoreGrads::query_of<DIM>(own_row<ROWS>());
    int slot = token < forest.n ? token * qkv_heads(forest.heads) + head : -1;
    if (score_grads.first_tile > 0) add_stored(grads, dqkv, slot);
    store_rows(dqkv, slot, grads, Tile<DIM>{stages[buffer].keys}.from_row(warp_id() * ROWS));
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
    struct Loop {
        QueryStage<DIM> odd;
        ScoreExchange<DIM> weights[WARP_PAIRS];
    };

    union {
        /* Before the loop, each warp's keys or values, and after it their gradients. */
        bf16 rows[BLOCK_ROWS<WARP_ROWS<DIM>> * DIM];
        Loop loop;
    };
    QueryStage<DIM> even;
    int ends[BLOCK_KEYS<DIM>];
    int head, first_square; /* for which the loop has no registers */

    __device__ __forceinline__ QueryStage<DIM> &stage(int buffer) {
        return buffer ? loop.odd : even;
    }
};

static_assert(std::max({2 * sizeof(KeyStage<128>), sizeof(KeyGradShared<128>),
                        sizeof(KeyGradShared<256>)}) <= PAIRED_SHARED_BYTES);
static_assert(2 * sizeof(KeyStage<256>) <= MAX_SHARED_BYTES);

/* Puts a warp's scores for the queries from `first_token` into its tile's `squares`. */
template <int DIM>
static __device__ __forceinline__ void write_scores(bf16 *squares, unsigned first_key,
                                                    unsigned first_token, KeyScores<DIM> scores) {
    constexpr int OWN_COLUMNS = KeyScores<DIM>::OWN_COLUMNS;
    bf16 *to =
        squares + (first_token / TILE_KEYS - first_key / TILE_KEYS) * SQUARE_ELEMENTS +
        (first_key % TILE_KEYS * TILE_KEYS + first_token % TILE_KEYS + lane_id() % 4 * OWN_COLUMNS);
#pragma unroll
    for (int r = 0; r < scores.OWN_ROWS; r++) {
        Floats<OWN_COLUMNS> row;
#pragma unroll
        for (int c = 0; c < OWN_COLUMNS; c++) row[c] = scores.at(r, c);
        store_floats(to + ptrdiff_t{scores.row(r)} * TILE_KEYS, row);
    }
}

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
 * dV = P' dO, and `score_grads`, on a grid of (heads, runs of BLOCK_KEYS in the band). Every
 * token sees a shared prefix, so one block for a whole group of heads would run long after the
 * others had finished.
 *
 * A pair of warps takes WARP_ROWS keys. One keeps K in registers, and makes P and dV. The other
 * keeps V, and makes dS and dK. A warp that made both could hold half the keys and neither K nor V,
 * and would read shared memory twice as much for each mma. */
template <int DIM, bool PIPELINING>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    key_grad_kernel(bf16 *head_grads, ScoreGrads score_grads, const bf16 *dout,
                    const QueryTerms *terms, Forest forest) {
    DYNAMIC_SHARED(KeyGradShared<DIM>, shared);
    Heads heads = forest.heads;
    int head = score_grads.head(heads.n_query);
    int first_token = score_grads.first_tile * TILE_KEYS + blockIdx.y * BLOCK_KEYS<DIM>;
    if (head < 0) return;
    int tile = first_token / TILE_KEYS;
    EndRange range = forest.end_ranges[tile];
    int pair = warp_id() % WARP_PAIRS, first_key = first_token + pair * WARP_ROWS<DIM>;
    bool makes_weights = warp_id() < WARP_PAIRS;

    Tile<DIM> own_rows = Tile<DIM>{shared->rows}.from_row(warp_id() * WARP_ROWS<DIM>);
    int key = first_key + lane_id() % WARP_ROWS<DIM>;
    int slot = min(key, forest.n - 1) * qkv_heads(heads) + heads.n_query + head / group_size(heads);
    if (makes_weights && lane_id() < WARP_ROWS<DIM>)
        shared->ends[own_row<WARP_ROWS<DIM>>()] = forest.ends[min(key, forest.n - 1)];
    copy_rows<WARP_ROWS<DIM>>(own_rows, forest.qkv, makes_weights ? slot : slot + heads.n_kv);
    shared->even.template fetch<PIPELINING>(forest, dout, terms, head, first_token);
    if (threadIdx.x == 0) shared->head = head, shared->first_square = score_grads.index(tile, tile);
    cp_async_wait<0>();
    __syncwarp();
    Operand<WARP_ROWS<DIM>, DIM> held(own_rows);

    Fragment<WARP_ROWS<DIM>, DIM> grads = {};
    for (int token = first_token, buffer = 0; token < range.greatest;
         token += STEP<DIM>, buffer ^= 1) {
        cp_async_wait<0>();
        __syncthreads(); /* this stage has landed; the other, and `weights`, are free */
        if (token + STEP<DIM> < range.greatest)
            shared->stage(buffer ^ 1)
                .template fetch<PIPELINING>(forest, dout, terms, shared->head, token + STEP<DIM>);
        QueryStage<DIM> &stage = shared->stage(buffer);
        KeyScores<DIM> scores = {};
        add_row_products(scores, held, Tile<DIM>{makes_weights ? stage.queries : stage.out_grads});
        if (makes_weights) {
            int end_token = token + STEP<DIM>;
            if (token < first_token + BLOCK_KEYS<DIM> || end_token > range.least)
                mask_queries<DIM>(scores, shared->ends + pair * WARP_ROWS<DIM>, first_key, token);
            scores.for_each([&](float &score, int, int c) {
                score = weight_of<DIM>(score, stage.terms[scores.column(c)]);
            });
            shared->loop.weights[pair].put(scores);
        } else {
            scores.for_each(
                [&](float &grad, int, int c) { grad -= stage.terms[scores.column(c)].delta; });
        }
        __syncthreads(); /* `weights` are written */
        if (!makes_weights) {
            shared->loop.weights[pair].multiply(scores);
            write_scores<DIM>(score_grads.square(shared->first_square), first_key, token, scores);
        }
        add_weighted_rows(grads, Operand<WARP_ROWS<DIM>, STEP<DIM>>(scores),
                          Tile<DIM>{makes_weights ? stage.out_grads : stage.queries});
    }

    if (!makes_weights) grads.for_each([](float &grad, int, int) { grad *= SCORE_SCALE<DIM>; });
    __syncthreads(); /* the loop's memory is free */
    int grad_slot = key < forest.n ? (2 * key + makes_weights) * heads.n_query + shared->head : -1;
    store_rows(head_grads, grad_slot, grads, own_rows);

    /* The steps that the loop left out, of its first square and its last. */
    bf16 *squares = score_grads.square(shared->first_square);
    for (int skipped = 0; makes_weights && skipped < TILE_KEYS; skipped += STEP<DIM>) {
        int early = tile * TILE_KEYS + skipped, late = (end_tile(range) - 1) * TILE_KEYS + skipped;
        if (early < first_token) write_scores<DIM>(squares, first_key, early, {});
        if (late >= range.greatest) write_scores<DIM>(squares, first_key, late, {});
    }
}

template <int DIM, bool PIPELINING>
static void run_rounds(CudaDevice *cuda, bf16 *dqkv, bf16 *head_grads, ScoreGrads score_grads,
                       const bf16 *dout, const QueryTerms *terms, const Forest &forest) {
    constexpr int QUERY_SHARED_BYTES = 2 * sizeof(KeyStage<DIM>);
    if (!allow_shared(cuda, query_grad_kernel<DIM, PIPELINING>, QUERY_SHARED_BYTES) ||
        !allow_shared(cuda, key_grad_kernel<DIM, PIPELINING>, sizeof(KeyGradShared<DIM>)))
        return;
    int n_heads = forest.heads.n_query, n_tiles = divide_up(forest.n, TILE_KEYS);
    int &first = score_grads.first_tile, &end = score_grads.end_tile,
        &round = score_grads.round_index;
    for (first = end = 0; first < n_tiles; first = end) {
        int n_squares = 0; /* of one head, in a chain */
        while (end < n_tiles && n_squares + n_tiles - end <= score_grads.capacity)
            n_squares += n_tiles - end++;
        int n_rounds = divide_up(n_heads, score_grads.capacity / n_squares);
        for (round = 0; n_rounds > round; round++) {
            int most_heads = divide_up(n_heads, round + 1); /* or this round would have none */
            CUDA_RUN(cuda, (key_grad_kernel<DIM, PIPELINING>),
                     dim3(most_heads, (end - first) * TILE_KEYS / BLOCK_KEYS<DIM>), BLOCK_THREADS,
                     sizeof(KeyGradShared<DIM>), head_grads, score_grads, dout, terms, forest);
            CUDA_RUN(cuda, (query_grad_kernel<DIM, PIPELINING>), dim3(most_heads, n_tiles - first),
                     BLOCK_THREADS, QUERY_SHARED_BYTES, dqkv, score_grads, forest);
        }
    }
}

void tree_backward(Device *device, Act *dqkv, const Act *dout, const Act *out, const float *lse,
                   const Act *qkv, const int32_t *ends, Heads heads, int n) {
    constexpr size_t SQUARE_BYTES = SQUARE_ELEMENTS * sizeof(bf16);
    const char *what = "tree_attention_backward";
    CudaDevice *cuda = cuda_of(device);
    with_variant(device, heads, what, [&](auto variant) {
        constexpr int DIM = decltype(variant)::DIM;
        int n_tiles = divide_up(n, TILE_KEYS);
        size_t n_before = before_score_grads_bytes(heads, n);
        auto *workspace =
            static_cast<char *>(cuda_workspace(cuda, n_before + n_tiles * SQUARE_BYTES, what));
        if (!workspace) return;
        auto *head_grads = reinterpret_cast<bf16 *>(workspace);
        auto *terms = reinterpret_cast<QueryTerms *>(workspace + head_grads_bytes(heads, n));
        char *end_ranges = reinterpret_cast<char *>(terms) + terms_bytes(heads, n);
        auto *starts = reinterpret_cast<int *>(end_ranges + end_ranges_bytes(n));
        int capacity = static_cast<int>((cuda->workspace_bytes - n_before) / SQUARE_BYTES);
        ScoreGrads score_grads = {
            reinterpret_cast<bf16 *>(workspace + n_before), starts, capacity, 0, 0, 0};

        Forest forest = prepare_forest(cuda, end_ranges, qkv, ends, heads, n);
        CUDA_RUN(cuda, square_starts_kernel, 1, WARP_LANES, 0, starts, forest.end_ranges, n_tiles);
        dim3 terms_grid(terms_stride(n) * (DIM / VECTOR) / TERMS_THREADS, heads.n_query);
        CUDA_RUN(cuda, query_terms_kernel<DIM>, terms_grid, TERMS_THREADS, 0, terms, bf16_of(dout),
                 bf16_of(out), lse, n);
        run_rounds<DIM, decltype(variant)::PIPELINING>(cuda, bf16_of(dqkv), head_grads, score_grads,
                                                       bf16_of(dout), terms, forest);
        sum_groups(cuda, bf16_of(dqkv) + heads_query_width(heads), heads_qkv_width(heads),
                   head_grads, heads, n);
    });
}

} // namespace attention
