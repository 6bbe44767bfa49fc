/* attention.c: cuts trees, paged batches and spans into blocks, and shares them among threads. */
#include <omp.h>

#include "kernels/cpu/vector/attention_decode.h"
#include "kernels/cpu/vector/operations.h"

enum { MAX_HEAD_DIM = 256, MAX_SEGMENTS = 32 };

/* The blocks of one call, and where their keys are listed: in `pages`, along `parents`, or, with
 * neither, in consecutive rows. */
typedef struct {
    QueryBlock *blocks;
    int n_blocks, max_keys;
    size_t n_pairs; /* of a token and a key */
    const int32_t *pages;
    int32_t *parents; /* -1 for a root */
    int32_t *depths;  /* how many ancestors each token has */
} BlockPlan;

static BlockPlan alloc_plan(Bump *bump, int n_tokens, bool tree) {
    BlockPlan plan = {0};
    plan.blocks = bump_alloc(bump, n_tokens * sizeof *plan.blocks);
    if (tree) {
        plan.parents = bump_alloc(bump, n_tokens * sizeof *plan.parents);
        plan.depths = bump_alloc(bump, n_tokens * sizeof *plan.depths);
    }
    return plan;
}

/* The state of thread number `thread`: the workspace has one for each, after the plan. */
static BlockState alloc_state(Bump *bump, int thread, Heads heads, int max_keys, bool backward) {
    Bump one = {0};
    block_state_alloc(&one, heads, max_keys, backward);
    bump_alloc(bump, thread * one.used_bytes);
    return block_state_alloc(bump, heads, max_keys, backward);
}

size_t ISA(attention_workspace_bytes)(Device *device, const Workload *workload) {
    if (workload->heads.n_kv == 0) return 0;
    Bump counter = {0};
    alloc_plan(&counter, workload->max_tokens, true);
    alloc_state(&counter, cpu_of(device)->n_threads - 1, workload->heads, workload->max_context,
                true);
    return counter.used_bytes;
}

/* Adds `run`, which may have any number of tokens, as blocks. */
static void plan_add(BlockPlan *plan, const Attention *attention, QueryBlock run) {
    int step = block_max_tokens(attention->heads);
    for (int done = 0; done < run.n_tokens; done += step) {
        QueryBlock block = run;
        block.first += done;
        block.n_tokens = min_int(step, run.n_tokens - done);
        if (attention->causal) block.n_keys -= run.n_tokens - done - block.n_tokens;
        plan->blocks[plan->n_blocks++] = block;
        plan->n_pairs += (size_t)block.n_tokens * block.n_keys;
    }
    plan->max_keys = max_int(plan->max_keys, run.n_keys);
}

/* Each run of a tree is a chain, in which every token is the child of the one before. */
static BlockPlan plan_tree(Bump *workspace, const Attention *attention, const int32_t *ends,
                           int n) {
    BlockPlan plan = alloc_plan(workspace, n, true);
    for (int i = 0, first = 0; i < n; i++) {
        int parent = i - 1;
        while (parent >= 0 && ends[parent] <= i) parent = plan.parents[parent];
        plan.parents[i] = parent;
        plan.depths[i] = parent < 0 ? 0 : plan.depths[parent] + 1;
        if (i + 1 < n && ends[i] > i + 1) continue;
        plan_add(
            &plan, attention,
            (QueryBlock){.first = first, .n_tokens = i + 1 - first, .n_keys = plan.depths[i] + 1});
        first = i + 1;
    }
    return plan;
}

static const int32_t *list_keys(int32_t *room, const BlockPlan *plan, QueryBlock block) {
    if (plan->pages) return plan->pages + block.first_key;
    if (plan->parents) {
        int token = block.first + block.n_tokens - 1;
        for (int i = block.n_keys - 1; i >= 0; i--, token = plan->parents[token]) room[i] = token;
    } else {
        for (int i = 0; i < block.n_keys; i++) room[i] = block.first_key + i;
    }
    return room;
}

static void load_block(BlockState *state, const Attention *attention, const BlockPlan *plan,
                       int kv_head, QueryBlock block) {
    block_load(state, attention, kv_head, list_keys(state->listed, plan, block), block.n_keys);
}

static int attention_team(Device *device, const BlockPlan *plan, Heads heads) {
    return cpu_team(device, plan->n_pairs * heads_query_width(heads) / 4);
}

/* A task is a block for one KV head. A thread's next task most often has the same head and
 * many of the same keys, which it then keeps. */
static void run_forward(Device *device, Bump workspace, const Attention *attention,
                        const BlockPlan *plan) {
    Heads heads = attention->heads;
#pragma omp parallel num_threads(attention_team(device, plan, heads)) firstprivate(workspace)
    {
        BlockState state =
            alloc_state(&workspace, omp_get_thread_num(), heads, plan->max_keys, false);
#pragma omp for collapse(2) schedule(guided) nowait
        for (int h = 0; h < heads.n_kv; h++) {
            for (int b = 0; b < plan->n_blocks; b++) {
                load_block(&state, attention, plan, h, plan->blocks[b]);
                block_forward(&state, attention, plan->blocks[b]);
            }
        }
    }
}

/* Attention whose keys and values are in `qkv`. */
static Attention self_attention(const Act *out, const Act *qkv, Heads heads, bool causal) {
    return (Attention){.heads = heads,
                       .causal = causal,
                       .qkv = (const float *)qkv,
                       .kv = (const float *)qkv + heads_query_width(heads),
                       .kv_stride = heads_qkv_width(heads),
                       .out = (float *)out};
}

/* out [n, n_query, dim] = softmax(Q K' / sqrt(dim)) V, where token i sees j if j <= i < ends[j],
 * and lse [n, n_query] = the scores' log-sum-exp. Overwrites both. */
static void tree_attention_forward(Device *device, Act *out, float *lse, const Act *qkv,
                                   const int32_t *ends, Heads heads, int n) {
    Attention attention = self_attention(out, qkv, heads, true);
    attention.lse = lse;
    Bump workspace = cpu_workspace(device);
    BlockPlan plan = plan_tree(&workspace, &attention, ends, n);
    run_forward(device, workspace, &attention, &plan);
}

/* Cuts the blocks into segments of about equal work, and returns how many. The cuts depend only on
 * the tree, and so does the order in which gradients add up. */
static int cut_segments(int starts[MAX_SEGMENTS + 1], const BlockPlan *plan, int n_tokens) {
    enum { SEGMENT_TOKENS = 256 };
    int n_wanted = min_int(round_up(ceil_div(n_tokens, SEGMENT_TOKENS), 2), MAX_SEGMENTS);
    int n_segments = 0;
    size_t n_pairs = 0;
    for (int b = 0; b < plan->n_blocks; b++) {
        if (n_pairs * n_wanted >= plan->n_pairs * n_segments) starts[n_segments++] = b;
        n_pairs += (size_t)plan->blocks[b].n_tokens * plan->blocks[b].n_keys;
    }
    starts[n_segments] = plan->n_blocks;
    return n_segments;
}

/* The only keys of other segments that a segment sees are its first token's ancestors. It adds to
 * their gradients last, in an ordered section, by when their own segments have finished. */
static void segment_backward(BlockState *state, const Attention *attention, const BlockPlan *plan,
                             int kv_head, int first_block, int end_block) {
    QueryBlock opening = plan->blocks[first_block];
    int n_ancestors = plan->depths[opening.first], n_inherited = n_ancestors;
    for (int b = first_block; b < end_block; b++) {
        QueryBlock block = plan->blocks[b];
        load_block(state, attention, plan, kv_head, block);
        block_backward(state, attention, block);
        int n_kept = b + 1 < end_block ? plan->depths[plan->blocks[b + 1].first] : 0;
        block_retire(state, attention, n_kept, block.n_keys, n_inherited);
        n_inherited = min_int(n_inherited, n_kept);
    }
    const int32_t *ancestors = list_keys(state->listed, plan, opening);
#pragma omp ordered
    block_add_inherited(state, attention, ancestors, n_ancestors);
}

/* Overwrites dqkv [n, n_query + 2 n_kv, dim]. With P recomputed from `lse`,
 *
 *     dV = P' dO      dS = P (dO V' - rowsum(dO O)) / sqrt(dim)      dQ = dS K      dK = dS' Q
 *
 * A task is one segment for one KV head. */
static void tree_attention_backward(Device *device, Act *dqkv, const Act *dout, const Act *out,
                                    const float *lse, const Act *qkv, const int32_t *ends,
                                    Heads heads, int n) {
    Attention attention = self_attention(out, qkv, heads, true);
    attention.lse = (float *)lse;
    attention.dout = (const float *)dout;
    attention.dqkv = (float *)dqkv;
    Bump workspace = cpu_workspace(device);
    BlockPlan plan = plan_tree(&workspace, &attention, ends, n);
    int starts[MAX_SEGMENTS + 1];
    int n_tasks = cut_segments(starts, &plan, n) * heads.n_kv;
#pragma omp parallel num_threads(attention_team(device, &plan, heads)) firstprivate(workspace)
    {
        BlockState state =
            alloc_state(&workspace, omp_get_thread_num(), heads, plan.max_keys, true);
        memset(state.dheld, 0, sizeof(float) * 2 * plan.max_keys * heads.dim);
#pragma omp for ordered schedule(dynamic) nowait
        for (int task = 0; task < n_tasks; task++) {
            int segment = task / heads.n_kv;
            segment_backward(&state, &attention, &plan, task % heads.n_kv, starts[segment],
                             starts[segment + 1]);
        }
    }
}

/* kv[pages[i]] = the keys and values of qkv[i], for kv [n_pages, 2 n_kv, dim]. */
static void kv_store(Device *device, Act *kv, const Act *qkv, const int32_t *pages, Heads heads,
                     int n) {
    size_t width = heads_kv_width(heads), stride = heads_qkv_width(heads);
    const float *from = (const float *)qkv + heads_query_width(heads);
#pragma omp parallel for num_threads(cpu_team(device, n *width))
    for (int i = 0; i < n; i++)
        if (pages[i] >= 0)
            memcpy((float *)kv + pages[i] * width, from + i * stride, width * sizeof *from);
}

/* A task is all of a sequence's heads, unless that would leave threads idle. */
static void run_decode(Device *device, const Attention *attention, const PagedBatch *batch) {
    Heads heads = attention->heads;
    int team =
        cpu_team(device, (size_t)batch->page_starts[batch->n_decode] * heads_kv_width(heads));
    int n_parts = ceil_div(2 * team, batch->n_decode);
    int n_heads = min_int(ceil_div(heads.n_kv, n_parts), block_max_tokens(heads));
    Bump workspace = cpu_workspace(device);
#pragma omp parallel num_threads(team) firstprivate(workspace)
    {
        BlockState state =
            alloc_state(&workspace, omp_get_thread_num(), heads, batch->max_keys, false);
#pragma omp for collapse(2) schedule(dynamic) nowait
        for (int s = 0; s < batch->n_decode; s++)
            for (int h = 0; h < heads.n_kv; h += n_heads)
                decode_forward(
                    &state, attention,
                    (DecodeJob){.token = s,
                                .n_keys = batch->page_starts[s + 1] - batch->page_starts[s],
                                .keys = batch->pages + batch->page_starts[s],
                                .first_head = h,
                                .n_heads = min_int(n_heads, heads.n_kv - h)});
    }
}

/* out [n_queries, n_query, dim] = softmax(Q K' / sqrt(dim)) V, where a query sees its sequence's
 * keys in `kv` up to its own. Overwrites. Decode reads the pages in place, and prefill gathers
 * them. */
static void paged_attention(Device *device, Act *out, const Act *qkv, const Act *kv,
                            const PagedBatch *batch, Heads heads) {
    Attention attention = self_attention(out, qkv, heads, true);
    attention.kv = (const float *)kv;
    attention.kv_stride = heads_kv_width(heads);
    if (batch->n_decode) run_decode(device, &attention, batch);
    if (batch->n_decode == batch->n_sequences) return;
    Bump workspace = cpu_workspace(device);
    BlockPlan plan = alloc_plan(&workspace, batch->query_starts[batch->n_sequences], false);
    plan.pages = batch->pages;
    for (int s = batch->n_decode; s < batch->n_sequences; s++)
        plan_add(&plan, &attention,
                 (QueryBlock){.first = batch->query_starts[s],
                              .n_tokens = batch->query_starts[s + 1] - batch->query_starts[s],
                              .n_keys = batch->page_starts[s + 1] - batch->page_starts[s],
                              .first_key = batch->page_starts[s]});
    run_forward(device, workspace, &attention, &plan);
}

/* out [n, n_query, dim] = softmax(Q K' / sqrt(dim)) V within each span, unmasked. Overwrites. */
static void span_attention(Device *device, Act *out, const Act *qkv, const Spans *spans,
                           Heads heads) {
    Attention attention = self_attention(out, qkv, heads, false);
    int n_tokens = 0;
    for (int s = 0; s < spans->n_spans; s++) n_tokens += spans->ends[s] - spans->firsts[s];
    Bump workspace = cpu_workspace(device);
    BlockPlan plan = alloc_plan(&workspace, n_tokens, false);
    for (int s = 0; s < spans->n_spans; s++) {
        int first = spans->firsts[s], length = spans->ends[s] - first;
        plan_add(
            &plan, &attention,
            (QueryBlock){.first = first, .n_tokens = length, .n_keys = length, .first_key = first});
    }
    run_forward(device, workspace, &attention, &plan);
}

static const char *check_heads(Device *device, Heads heads) {
    (void)device;
    if (heads.dim < 8 || heads.dim > MAX_HEAD_DIM || heads.dim % 8 != 0)
        return "the head size must be a multiple of 8, up to 256";
    if (heads.n_kv < 1 || heads.n_query < 1 || heads.n_query % heads.n_kv != 0)
        return "the query heads must be a multiple of the key-value heads";
    return NULL;
}

void ISA(install_attention)(Device *device) {
    device->check_heads = check_heads;
    device->tree_attention_forward = tree_attention_forward;
    device->tree_attention_backward = tree_attention_backward;
    device->kv_store = kv_store;
    device->paged_attention = paged_attention;
    device->span_attention = span_attention;
}
