/* attention.c: cuts trees, paged batches and spans into blocks, and shares them among threads. */
#include <omp.h>

#include "kernels/cpu/vector/attention_block.h"
#include "kernels/cpu/vector/operations.h"

enum { MAX_HEAD_DIM = 256, MAX_SEGMENTS = 32 };

/* The blocks of one call, and where their keys are listed: in `pages`, along `parents`, or, with
 * neither, in consecutive rows. */
typedef struct {
    Block *blocks;
    int n_blocks, max_keys;
    size_t n_pairs; /* of a token and a key */
    const int32_t *pages;
    int32_t *parents; /* -1 for a root */
    int32_t *depths;  /* how many ancestors each token has */
} Plan;

static Plan carve_plan(Carver *carver, int n_tokens, bool tree) {
    Plan plan = {0};
    plan.blocks = carve(carver, n_tokens * sizeof *plan.blocks);
    if (tree) {
        plan.parents = carve(carver, n_tokens * sizeof *plan.parents);
        plan.depths = carve(carver, n_tokens * sizeof *plan.depths);
    }
    return plan;
}

/* The context of thread number `thread`: the workspace has one for each, after the plan. */
static Context carve_context(Carver *carver, int thread, Heads heads, int max_keys, bool backward) {
    Carver one = {0};
    context_carve(&one, heads, max_keys, backward);
    carve(carver, thread * one.used_bytes);
    return context_carve(carver, heads, max_keys, backward);
}

size_t ISA(attention_workspace_bytes)(Device *device, const Workload *workload) {
    if (workload->heads.n_kv == 0) return 0;
    Carver counter = {0};
    carve_plan(&counter, workload->max_tokens, true);
    carve_context(&counter, cpu_of(device)->n_threads - 1, workload->heads, workload->max_context,
                  true);
    return counter.used_bytes;
}

/* Adds `run`, which may have any number of tokens, as blocks. */
static void plan_add(Plan *plan, const Attention *attention, Block run) {
    int step = context_block_tokens(attention->heads);
    for (int done = 0; done < run.n_tokens; done += step) {
        Block block = run;
        block.first += done;
        block.n_tokens = min_int(step, run.n_tokens - done);
        if (attention->causal) block.n_keys -= run.n_tokens - done - block.n_tokens;
        plan->blocks[plan->n_blocks++] = block;
        plan->n_pairs += (size_t)block.n_tokens * block.n_keys;
    }
    plan->max_keys = max_int(plan->max_keys, run.n_keys);
}

/* Each run of a tree is a chain, in which every token is the child of the one before. */
static Plan plan_tree(Carver *workspace, const Attention *attention, const int32_t *ends, int n) {
    Plan plan = carve_plan(workspace, n, true);
    for (int i = 0, first = 0; i < n; i++) {
        int parent = i - 1;
        while (parent >= 0 && ends[parent] <= i) parent = plan.parents[parent];
        plan.parents[i] = parent;
        plan.depths[i] = parent < 0 ? 0 : plan.depths[parent] + 1;
        if (i + 1 < n && ends[i] > i + 1) continue;
        plan_add(&plan, attention,
                 (Block){.first = first, .n_tokens = i + 1 - first, .n_keys = plan.depths[i] + 1});
        first = i + 1;
    }
    return plan;
}

static const int32_t *list_keys(int32_t *room, const Plan *plan, Block block) {
    if (plan->pages) return plan->pages + block.first_key;
    if (plan->parents) {
        int token = block.first + block.n_tokens - 1;
        for (int i = block.n_keys - 1; i >= 0; i--, token = plan->parents[token]) room[i] = token;
    } else {
        for (int i = 0; i < block.n_keys; i++) room[i] = block.first_key + i;
    }
    return room;
}

static void load_block(Context *context, const Attention *attention, const Plan *plan, int kv_head,
                       Block block) {
    context_load(context, attention, kv_head, list_keys(context->listed, plan, block),
                 block.n_keys);
}

static int attention_team(Device *device, const Plan *plan, Heads heads) {
    return cpu_team(device, plan->n_pairs * heads_query_width(heads) / 4);
}

/* A task is a bundle of blocks for one KV head. Its blocks often share keys, and the next task
 * reads the other part of the same pages. */
static void run_forward(Device *device, Carver workspace, const Attention *attention,
                        const Plan *plan) {
    enum { MAX_BUNDLE_BLOCKS = 4, TASKS_PER_THREAD = 8 };
    Heads heads = attention->heads;
    int team = attention_team(device, plan, heads);
    int bundle =
        min_int(ceil_div(plan->n_blocks * heads.n_kv, TASKS_PER_THREAD * team), MAX_BUNDLE_BLOCKS);
    int n_tasks = ceil_div(plan->n_blocks, bundle) * heads.n_kv;
#pragma omp parallel num_threads(team) firstprivate(workspace)
    {
        Context context =
            carve_context(&workspace, omp_get_thread_num(), heads, plan->max_keys, false);
#pragma omp for schedule(dynamic) nowait
        for (int task = 0; task < n_tasks; task++) {
            int first = task / heads.n_kv * bundle;
            for (int b = first; b < min_int(first + bundle, plan->n_blocks); b++) {
                load_block(&context, attention, plan, task % heads.n_kv, plan->blocks[b]);
                context_forward(&context, attention, plan->blocks[b]);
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

static void tree_attention_forward(Device *device, Act *out, float *lse, const Act *qkv,
                                   const int32_t *ends, Heads heads, int n) {
    Attention attention = self_attention(out, qkv, heads, true);
    attention.lse = lse;
    Carver workspace = cpu_workspace(device);
    Plan plan = plan_tree(&workspace, &attention, ends, n);
    run_forward(device, workspace, &attention, &plan);
}

/* Cuts the blocks into segments of about equal work, and returns how many. The cuts depend only on
 * the tree, and so does the order in which gradients add up. */
static int cut_segments(int starts[MAX_SEGMENTS + 1], const Plan *plan, int n_tokens) {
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
static void segment_backward(Context *context, const Attention *attention, const Plan *plan,
                             int kv_head, int first_block, int end_block) {
    Block opening = plan->blocks[first_block];
    int n_ancestors = plan->depths[opening.first], n_inherited = n_ancestors;
    memset(context->inherited, 0, sizeof(float) * 2 * n_ancestors * attention->heads.dim);
    for (int b = first_block; b < end_block; b++) {
        Block block = plan->blocks[b];
        n_inherited = min_int(n_inherited, plan->depths[block.first]);
        load_block(context, attention, plan, kv_head, block);
        context_backward(context, attention, block, n_inherited);
    }
    const int32_t *ancestors = list_keys(context->listed, plan, opening);
#pragma omp ordered
    context_add_inherited(context, attention, ancestors, n_ancestors);
}

static void tree_attention_backward(Device *device, Act *dqkv, const Act *dout, const Act *out,
                                    const float *lse, const Act *qkv, const int32_t *ends,
                                    Heads heads, int n) {
    Attention attention = self_attention(out, qkv, heads, true);
    attention.lse = (float *)lse;
    attention.dout = (const float *)dout;
    attention.dqkv = (float *)dqkv;
    Carver workspace = cpu_workspace(device);
    Plan plan = plan_tree(&workspace, &attention, ends, n);
    int starts[MAX_SEGMENTS + 1];
    int n_tasks = cut_segments(starts, &plan, n) * heads.n_kv;
#pragma omp parallel num_threads(attention_team(device, &plan, heads)) firstprivate(workspace)
    {
        Context context =
            carve_context(&workspace, omp_get_thread_num(), heads, plan.max_keys, true);
#pragma omp for ordered schedule(dynamic) nowait
        for (int task = 0; task < n_tasks; task++) {
            int segment = task / heads.n_kv;
            segment_backward(&context, &attention, &plan, task % heads.n_kv, starts[segment],
                             starts[segment + 1]);
        }
    }
}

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
static void run_decoding(Device *device, const Attention *attention, const PagedBatch *batch) {
    Heads heads = attention->heads;
    int team =
        cpu_team(device, (size_t)batch->page_starts[batch->n_decode] * heads_kv_width(heads));
    int n_parts = ceil_div(2 * team, batch->n_decode);
    int n_heads = min_int(ceil_div(heads.n_kv, n_parts), context_block_tokens(heads));
    Carver workspace = cpu_workspace(device);
#pragma omp parallel num_threads(team) firstprivate(workspace)
    {
        Context context =
            carve_context(&workspace, omp_get_thread_num(), heads, batch->max_keys, false);
#pragma omp for collapse(2) schedule(dynamic) nowait
        for (int s = 0; s < batch->n_decode; s++)
            for (int h = 0; h < heads.n_kv; h += n_heads)
                decode_forward(
                    &context, attention,
                    (Decoding){.token = s,
                               .n_keys = batch->page_starts[s + 1] - batch->page_starts[s],
                               .keys = batch->pages + batch->page_starts[s],
                               .first_head = h,
                               .n_heads = min_int(n_heads, heads.n_kv - h)});
    }
}

static void paged_attention(Device *device, Act *out, const Act *qkv, const Act *kv,
                            const PagedBatch *batch, Heads heads) {
    Attention attention = self_attention(out, qkv, heads, true);
    attention.kv = (const float *)kv;
    attention.kv_stride = heads_kv_width(heads);
    if (batch->n_decode) run_decoding(device, &attention, batch);
    if (batch->n_decode == batch->n_sequences) return;
    Carver workspace = cpu_workspace(device);
    Plan plan = carve_plan(&workspace, batch->query_starts[batch->n_sequences], false);
    plan.pages = batch->pages;
    for (int s = batch->n_decode; s < batch->n_sequences; s++)
        plan_add(&plan, &attention,
                 (Block){.first = batch->query_starts[s],
                         .n_tokens = batch->query_starts[s + 1] - batch->query_starts[s],
                         .n_keys = batch->page_starts[s + 1] - batch->page_starts[s],
                         .first_key = batch->page_starts[s]});
    run_forward(device, workspace, &attention, &plan);
}

static void span_attention(Device *device, Act *out, const Act *qkv, const Spans *spans,
                           Heads heads) {
    Attention attention = self_attention(out, qkv, heads, false);
    int n_tokens = 0;
    for (int s = 0; s < spans->n_spans; s++) n_tokens += spans->ends[s] - spans->firsts[s];
    Carver workspace = cpu_workspace(device);
    Plan plan = carve_plan(&workspace, n_tokens, false);
    for (int s = 0; s < spans->n_spans; s++) {
        int first = spans->firsts[s], length = spans->ends[s] - first;
        plan_add(&plan, &attention,
                 (Block){.first = first, .n_tokens = length, .n_keys = length, .first_key = first});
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
