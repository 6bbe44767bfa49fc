#include "engine/train/draws.h"

#include "engine/base/rng.h"
#include "engine/train/metrics.h"

typedef struct {
    const RolloutContext *context;
    int step;
    Groups *groups;
    Ids tasks; /* of each group so far, on any rank */
    size_t n_batches, n_flat;
    size_t n_tokens, n_response_tokens, n_computed;
    double recall_s;
} Draws;

static uint64_t run_key(const Draws *draws, const char *purpose) {
    return rng_derive_text((uint64_t)draws->context->options->seed, purpose);
}

/* Without replacement: the tasks are shuffled afresh for each epoch. */
static void draw_first_tasks(Draws *draws) {
    size_t n_tasks = draws->context->train_tasks.n;
    size_t n_groups = (size_t)draws->context->options->rollout.tasks;
    AUTO_FREE int32_t *order = NEW_ARRAY(int32_t, n_tasks);
    for (size_t g = 0; g < n_groups; g++) {
        size_t n_drawn = (size_t)(draws->step - 1) * n_groups + g;
        if (g == 0 || n_drawn % n_tasks == 0)
            rng_permutation(&(Rng){.key = rng_derive(run_key(draws, "tasks"), n_drawn / n_tasks)},
                            order, n_tasks);
        VEC_PUSH(&draws->tasks, order[n_drawn % n_tasks]);
    }
}

/* From a shuffle of the step's own, so that no later step depends on how many this one took. No
 * task comes again until the step has had them all. */
static void draw_further_tasks(Draws *draws, size_t n_wanted) {
    size_t n_tasks = draws->context->train_tasks.n, end = draws->tasks.n + n_wanted;
    AUTO_FREE int32_t *order = NEW_ARRAY(int32_t, n_tasks);
    AUTO_FREE size_t *n_uses = NEW_ARRAY(size_t, n_tasks);
    uint64_t key = rng_derive(run_key(draws, "further tasks"), (uint64_t)draws->step);
    rng_permutation(&(Rng){.key = key}, order, n_tasks);
    for (size_t g = 0; g < draws->tasks.n; g++) n_uses[draws->tasks.items[g]]++;
    for (size_t i = 0; draws->tasks.n < end; i++) {
        int32_t task = order[i % n_tasks];
        if (n_uses[task] > i / n_tasks) continue;
        n_uses[task]++;
        VEC_PUSH(&draws->tasks, task);
    }
}

static void add_group(Groups *batch, const Draws *draws, size_t index) {
    const RolloutContext *context = draws->context;
    uint64_t step_key = rng_derive(run_key(draws, "rollouts"), (uint64_t)draws->step);
    Group *group = groups_add(batch, context->train_tasks.items[draws->tasks.items[index]],
                              rng_derive(step_key, index), context->options->rollout.group);
    group->index = index;
    for (int e = 0; memory_is_recalled(context->memory) && e < group->n_episodes; e++)
        group->episodes[e].arm =
            context->memory->arm(context->memory, draws->step, e, group->n_episodes);
}

/* Rolls out the groups from index `first` on. A list that ranks share begins at rank 0, so empty
 * groups stand before those. */
static bool play_batch(Draws *draws, RolloutStats *stats, size_t first, Error *err) {
    const RolloutContext *context = draws->context;
    AUTO(groups_free) Groups batch = {0};
    if ((size_t)cluster_rank(context->cluster) < first % (size_t)cluster_size(context->cluster))
        groups_add(&batch, "", 0, 0);
    size_t n_empty = batch.n;
    for (size_t g = first; g < draws->tasks.n; g++)
        if (cluster_owns(context->cluster, g)) add_group(&batch, draws, g);
    bool ok = rollout_context_run(context, &batch, stats, SPLIT_TRAIN, 0, draws->step - 1, err);
    draws->n_flat = 0;
    for (size_t g = n_empty; g < batch.n; g++) {
        draws->n_flat += group_is_flat(&batch.items[g]);
        VEC_PUSH(draws->groups, batch.items[g]);
    }
    batch.n = n_empty; /* the others have moved */
    if (!ok) return false;
    EpisodeStats all = rollout_stats_sum(stats, BOTH_ARMS, NULL);
    draws->n_batches++;
    draws->n_tokens += all.n_tokens;
    draws->n_response_tokens += all.n_response_tokens;
    draws->n_computed += scheduler_count_computed(context->engine->scheduler);
    draws->recall_s += stats->recall_s;
    cluster_all_reduce_counts(context->cluster, &draws->n_flat, 1);
    return true;
}

static bool replace_flat_groups(Draws *draws, Error *err) {
    size_t max_batches = (size_t)draws->context->options->step.max_num_gen_batches;
    bool ok = true;
    while (ok && draws->n_flat && draws->n_batches < max_batches) {
        for (size_t g = 0; g < draws->groups->n; g++)
            draws->groups->items[g].discarded = group_is_flat(&draws->groups->items[g]);
        size_t first = draws->tasks.n;
        draw_further_tasks(draws, draws->n_flat);
        RolloutStats stats = {0};
        ok = play_batch(draws, &stats, first, err);
        rollout_stats_free(&stats);
    }
    return ok;
}

/* Costs are those of all batches. */
static void add_metrics(cJSON *metrics, Draws *draws, const RolloutStats *first) {
    const RolloutContext *context = draws->context;
    if (context->memory) metrics_add(metrics, "time/recall", draws->recall_s);
    metrics_add_rollouts(metrics, first);
    metrics_add(metrics, "tokens/total", (double)draws->n_tokens);
    metrics_add(metrics, "tokens/response", (double)draws->n_response_tokens);
    cluster_all_reduce_counts(context->cluster, &draws->n_computed, 1);
    metrics_add(metrics, "tokens/sampler", (double)draws->n_computed);
    if (!context->options->step.filter_groups) return;
    metrics_add(metrics, "filter/batches", (double)draws->n_batches);
    metrics_add(metrics, "filter/discarded", (double)(draws->tasks.n - first->n_groups));
    metrics_add_mean(metrics, "filter/flat", (double)draws->n_flat, first->n_groups);
}

bool draws_roll_out(const RolloutContext *context, Groups *groups, RolloutStats *stats,
                    cJSON *metrics, int step, Error *err) {
    Draws draws = {.context = context, .step = step, .groups = groups};
    draw_first_tasks(&draws);
    bool ok = play_batch(&draws, stats, 0, err);
    /* An environment that is down would only fail each further batch too. */
    if (ok && context->options->step.filter_groups && !rollout_stats_mostly_failed(stats))
        ok = replace_flat_groups(&draws, err);
    if (ok) add_metrics(metrics, &draws, stats);
    VEC_FREE(&draws.tasks);
    return ok;
}
