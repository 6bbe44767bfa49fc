#include "engine/train/draws.h"

#include "engine/base/rng.h"
#include "engine/train/metrics.h"

typedef struct {
    const RolloutContext *context;
    Backlog *backlog;
    int step;
    Groups *groups;
    Ids tasks; /* of each group so far, on any rank */
    size_t n_batches, n_flat;
    size_t n_tokens, n_response_tokens, n_computed;
    double recall_s;
} Draws;

static uint64_t run_key(const RolloutContext *context, const char *purpose) {
    return rng_derive_text((uint64_t)context->options->seed, purpose);
}

/* Without replacement: the tasks are shuffled afresh for each epoch. */
static Ids draw_first_tasks(const RolloutContext *context, int step) {
    size_t n_tasks = context->train_tasks.n, n_groups = (size_t)context->options->rollout.tasks;
    AUTO_FREE int32_t *order = NEW_ARRAY(int32_t, n_tasks);
    Ids tasks = {0};
    for (size_t g = 0; g < n_groups; g++) {
        size_t n_drawn = (size_t)(step - 1) * n_groups + g;
        if (g == 0 || n_drawn % n_tasks == 0)
            rng_permutation(&(Rng){.key = rng_derive(run_key(context, "tasks"), n_drawn / n_tasks)},
                            order, n_tasks);
        VEC_PUSH(&tasks, order[n_drawn % n_tasks]);
    }
    return tasks;
}

/* From a shuffle of the step's own, so that no later step depends on how many this one took. No
 * task comes again until the step has had them all. */
static void draw_further_tasks(Draws *draws, size_t n_wanted) {
    size_t n_tasks = draws->context->train_tasks.n, end = draws->tasks.n + n_wanted;
    AUTO_FREE int32_t *order = NEW_ARRAY(int32_t, n_tasks);
    AUTO_FREE size_t *n_uses = NEW_ARRAY(size_t, n_tasks);
    uint64_t key = rng_derive(run_key(draws->context, "further tasks"), (uint64_t)draws->step);
    rng_permutation(&(Rng){.key = key}, order, n_tasks);
    for (size_t g = 0; g < draws->tasks.n; g++) n_uses[draws->tasks.items[g]]++;
    for (size_t i = 0; draws->tasks.n < end; i++) {
        int32_t task = order[i % n_tasks];
        if (n_uses[task] > i / n_tasks) continue;
        n_uses[task]++;
        VEC_PUSH(&draws->tasks, task);
    }
}

static void add_group(Groups *groups, const RolloutContext *context, int step, size_t index,
                      int32_t task) {
    uint64_t step_key = rng_derive(run_key(context, "rollouts"), (uint64_t)step);
    Group *group = groups_add(groups, context->train_tasks.items[task], rng_derive(step_key, index),
                              context->options->rollout.group);
    group->step = step;
    group->index = index;
    for (int e = 0; memory_is_recalled(context->memory) && e < group->n_episodes; e++)
        group->episodes[e].arm = context->memory->arm(context->memory, step, e, group->n_episodes);
}

/* Adds this rank's share of a step's groups from index `first` on. */
static void start_groups(Groups *groups, const Draws *draws, size_t *loads, int step,
                         const Ids *tasks, size_t first) {
    Cluster *cluster = draws->context->cluster;
    AUTO_FREE int *ranks = NEW_ARRAY(int, tasks->n);
    lengths_assign(&draws->backlog->lengths, ranks + first, loads, cluster_size(cluster),
                   tasks->items + first, tasks->n - first);
    for (size_t g = first; g < tasks->n; g++)
        if (ranks[g] == cluster_rank(cluster))
            add_group(groups, draws->context, step, g, tasks->items[g]);
}

/* Starts every first batch up to rollout.max_staleness steps on, and takes this step's out of the
 * backlog. An episode plays an equal part of the longest one's turns in each of its steps. */
static Groups take_first_batch(const Draws *draws) {
    const RolloutContext *context = draws->context;
    Backlog *backlog = draws->backlog;
    int n_parts = context->options->rollout.max_staleness + 1;
    AUTO_FREE size_t *loads =
        cluster_all_gather(context->cluster, &backlog->n_turns_left, 1, sizeof *loads, NULL);
    for (int step = MAX(backlog->last_step + 1, draws->step); step < draws->step + n_parts;
         step++) {
        bool is_later = step > draws->step;
        AUTO_FREE Ids later = is_later ? draw_first_tasks(context, step) : (Ids){0};
        start_groups(&backlog->early, draws, loads, step, is_later ? &later : &draws->tasks, 0);
    }
    backlog->last_step = draws->step + n_parts - 1;
    Groups batch = {0}, *early = &backlog->early;
    size_t n_early = 0;
    for (size_t g = 0; g < early->n; g++) {
        Group group = early->items[g];
        group.turn_limit = backlog->lengths.longest *
                           (size_t)(n_parts - (group.step - draws->step)) / (size_t)n_parts;
        if (group.step == draws->step)
            VEC_PUSH(&batch, group);
        else
            early->items[n_early++] = group;
    }
    early->n = n_early;
    return batch;
}

/* Rolls out a batch, which it takes over. */
static bool play_batch(Draws *draws, Groups batch, Groups *early, RolloutStats *stats, Error *err) {
    const RolloutContext *context = draws->context;
    bool ok =
        rollout_context_run(context, &batch, early, stats, SPLIT_TRAIN, 0, draws->step - 1, err);
    draws->n_flat = 0;
    for (size_t g = 0; g < batch.n; g++) {
        draws->n_flat += group_is_flat(&batch.items[g]);
        VEC_PUSH(draws->groups, batch.items[g]);
    }
    VEC_FREE(&batch);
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
        AUTO_FREE size_t *loads = NEW_ARRAY(size_t, cluster_size(draws->context->cluster));
        Groups batch = {0};
        start_groups(&batch, draws, loads, draws->step, &draws->tasks, first);
        ok = play_batch(draws, batch, NULL, &stats, err);
        rollout_stats_free(&stats);
    }
    return ok;
}

static size_t count_carried(const Groups *early) {
    size_t n = 0;
    for (size_t g = 0; g < early->n; g++)
        for (int e = 0; e < early->items[g].n_episodes; e++) {
            const Episode *episode = &early->items[g].episodes[e];
            n += !episode->carry.has_ended && (episode->turns.n || episode->carry.record.n);
        }
    return n;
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
    if (context->options->rollout.max_staleness) {
        size_t n_carried = count_carried(&draws->backlog->early);
        cluster_all_reduce_counts(context->cluster, &n_carried, 1);
        metrics_add(metrics, "stale/carried", (double)n_carried);
    }
    if (!context->options->step.filter_groups) return;
    metrics_add(metrics, "filter/batches", (double)draws->n_batches);
    metrics_add(metrics, "filter/discarded", (double)(draws->tasks.n - first->n_groups));
    metrics_add_mean(metrics, "filter/flat", (double)draws->n_flat, first->n_groups);
}

/* The backlog of a resumed run names its groups by step and index. */
static bool open_backlog(const RolloutContext *context, Backlog *backlog, int step, Error *err) {
    AUTO(groups_free) Groups candidates = {0};
    for (int later = step; later < step + context->options->rollout.max_staleness; later++) {
        AUTO_FREE Ids tasks = draw_first_tasks(context, later);
        for (size_t g = 0; g < tasks.n; g++)
            add_group(&candidates, context, later, g, tasks.items[g]);
    }
    return backlog_open(backlog, context, &candidates, err);
}

bool draws_roll_out(const RolloutContext *context, Backlog *backlog, Groups *groups,
                    RolloutStats *stats, cJSON *metrics, int step, Error *err) {
    if (!backlog->is_open && !open_backlog(context, backlog, step, err)) return false;
    Draws draws = {context, backlog, step, groups, .tasks = draw_first_tasks(context, step)};
    bool ok = play_batch(&draws, take_first_batch(&draws), &backlog->early, stats, err);
    if (ok) {
        lengths_learn(&backlog->lengths, stats, draws.tasks.items);
        backlog_pack(backlog, context);
    }
    /* An environment that is down would only fail each further batch too. */
    if (ok && context->options->step.filter_groups && !rollout_stats_mostly_failed(stats))
        ok = replace_flat_groups(&draws, err);
    if (ok) add_metrics(metrics, &draws, stats);
    VEC_FREE(&draws.tasks);
    return ok;
}
