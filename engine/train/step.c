#include "engine/train/step.h"

#include <math.h>

#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "engine/learn/minibatch.h"
#include "engine/learn/state_graph.h"
#include "engine/rollout/trajectories.h"
#include "engine/run/episode_log.h"
#include "engine/train/metrics.h"

typedef struct {
    const RolloutContext *context;
    Groups *groups;
    RolloutStats *stats;
    cJSON *metrics;
    int number;
    TrajectoryGroups trajectories; /* of `groups` */
    cJSON *review_items;           /* what the memory is to learn */
} Step;

/* Without replacement: the tasks are shuffled afresh for each epoch. */
static void sample_tasks(const Step *step) {
    const RolloutContext *context = step->context;
    const EngineOptions *options = context->options;
    const Strings *tasks = &context->train_tasks;
    uint64_t order_key = rng_derive_text((uint64_t)options->seed, "tasks");
    uint64_t step_key =
        rng_derive(rng_derive_text((uint64_t)options->seed, "rollouts"), (uint64_t)step->number);
    AUTO_FREE int32_t *order = NEW_ARRAY(int32_t, tasks->n);
    for (size_t g = 0; g < (size_t)options->rollout.tasks; g++) {
        size_t n_drawn = (size_t)(step->number - 1) * (size_t)options->rollout.tasks + g;
        if (g == 0 || n_drawn % tasks->n == 0)
            rng_permutation(&(Rng){.key = rng_derive(order_key, n_drawn / tasks->n)}, order,
                            tasks->n);
        if (!cluster_owns(context->cluster, g)) continue;
        Group *group = groups_add(step->groups, tasks->items[order[n_drawn % tasks->n]],
                                  rng_derive(step_key, g), options->rollout.group);
        group->index = g;
        for (int e = 0; memory_is_recalled(context->memory) && e < group->n_episodes; e++)
            group->episodes[e].arm =
                context->memory->arm(context->memory, step->number, e, group->n_episodes);
    }
}

static bool roll_out(Step *step, Error *err) {
    sample_tasks(step);
    if (!rollout_context_run(step->context, step->groups, step->stats, SPLIT_TRAIN, 0,
                             step->number - 1, err))
        return false;
    if (step->context->memory) metrics_add(step->metrics, "time/recall", step->stats->recall_s);
    metrics_add_rollouts(step->metrics, step->stats);
    size_t n_computed = scheduler_count_computed(step->context->engine->scheduler);
    cluster_all_reduce_counts(step->context->cluster, &n_computed, 1);
    metrics_add(step->metrics, "tokens/sampler", (double)n_computed);
    return true;
}

/* From here on, learning sees only the trajectories. */
static bool score(Step *step, Error *err) {
    Memory *memory = step->context->memory;
    if (memory && memory->add_rewards &&
        !memory->add_rewards(memory, step->groups, step->number, err))
        return false;
    bool without_memory = memory && memory->trains_without_memory &&
                          memory->trains_without_memory(memory, step->number);
    Prompter prompter = rollout_context_prompter(step->context);
    if (!rollout_make_trajectories(&step->trajectories, step->groups, &prompter, without_memory,
                                   err) ||
        !advantages_assign(&step->context->engine->advantages, &step->trajectories,
                           memory ? memory->credit_weight : 0, err))
        return false;
    const AdvantageOptions *options = &step->context->options->advantage;
    for (size_t g = 0; memory && memory->fork && g < step->trajectories.n; g++)
        state_graph_credit_twins(&step->trajectories.items[g], options->graph_gamma,
                                 options->penalty);
    rollout_record_advantages(step->groups, &step->trajectories);
    return true;
}

static bool review(Step *step, Error *err) {
    Memory *memory = step->context->memory;
    if (!memory) return true;
    status_show("reflecting", 0, 0);
    return memory->review(memory, &step->review_items, step->groups, step->number, err);
}

static bool update(Step *step, Error *err) {
    const EngineOptions *options = step->context->options;
    const Learner *learner = &step->context->engine->learner;
    const Memory *memory = step->context->memory;
    bool masks = memory && memory->min_logprob;
    Minibatches minibatches =
        minibatches_split(learner->cluster, &step->trajectories, &options->update,
                          masks ? (float)*memory->min_logprob : -INFINITY);
    double lr =
        schedule_rate(&options->schedule, options->optimiser.lr, step->number, options->run.steps);
    UpdateStats stats = {0};
    bool ok = true;
    size_t n_updates = (size_t)options->step.num_iterations * minibatches.n;
    for (size_t u = 0; ok && u < n_updates; u++) {
        status_show("updating", u, n_updates);
        size_t n_off_policy = stats.n_off_policy;
        ok = update_accumulate(learner, &minibatches.items[u % minibatches.n],
                               options->rollout.temperature, &stats, err) &&
             update_apply(learner, lr, &stats, err);
        if (u >= minibatches.n) stats.n_off_policy = n_off_policy; /* a turn counts once */
    }
    minibatches_free(&minibatches);
    if (!ok) return false;
    update_collect_stats(learner, &stats);
    metrics_add_updates(step->metrics, &stats);
    metrics_add(step->metrics, "policy/lr", lr);
    if (masks)
        metrics_add_mean(step->metrics, "policy/masked", (double)stats.n_masked, stats.n_targets);
    if (memory && memory->trains_without_memory)
        metrics_add(step->metrics, "policy/off_policy_turns", (double)stats.n_off_policy);
    return true;
}

static bool remember(Step *step, Error *err) {
    Memory *memory = step->context->memory;
    if (!memory) return true;
    status_show("remembering", 0, 0);
    if (!rollout_context_remember(step->context, &step->review_items, step->number, err))
        return false;
    if (cluster_rank(step->context->cluster) == 0)
        memory->report(memory, step->metrics, step->number);
    return true;
}

static bool timed(const char *key, bool (*phase)(Step *, Error *), Step *step, Error *err) {
    double start = clock_seconds();
    bool ok = phase(step, err);
    status_clear();
    metrics_add(step->metrics, key, clock_seconds() - start);
    return ok;
}

bool step_run(const RolloutContext *context, Groups *groups, RolloutStats *stats, cJSON *metrics,
              int number, Error *err) {
    Step *step = &(Step){
        .context = context, .groups = groups, .stats = stats, .metrics = metrics, .number = number};
    bool ok = timed("time/rollout", roll_out, step, err) && timed("time/score", score, step, err) &&
              timed("time/review", review, step, err) && timed("time/update", update, step, err) &&
              timed("time/memory", remember, step, err);
    cJSON_Delete(step->review_items);
    trajectory_groups_free(&step->trajectories);
    return ok;
}

/* One crash of a worker can cost a whole step, but this many in a row are no accident. */
enum { MAX_LOST_STEPS = 3 };

static bool check_not_lost(Rl *self, const RolloutStats *stats, int number, Error *err) {
    EpisodeStats all = rollout_stats_sum(stats, BOTH_ARMS, NULL);
    bool is_lost = mostly_failed(count_finished(&all), all.n_errors, all.n_forfeits);
    self->n_lost_steps = is_lost ? self->n_lost_steps + 1 : 0;
    if (self->n_lost_steps < MIN(MAX_LOST_STEPS, self->context->options->run.steps)) return true;
    return error_set(err, "most episodes of steps %d to %d ended in an error, such as the one %s",
                     number - self->n_lost_steps + 1, number, stats->first_error);
}

static bool rl_step(Algorithm *algorithm, Text *episodes, cJSON *metrics, int number, Error *err) {
    Rl *self = (Rl *)algorithm;
    const RolloutContext *context = self->context;
    AUTO(groups_free) Groups groups = {0};
    RolloutStats stats = {0};
    bool ok = step_run(context, &groups, &stats, metrics, number, err) &&
              check_not_lost(self, &stats, number, err);
    if (ok) {
        episode_log_add(episodes, &groups, context->engine->policy.vocabulary.tokenizer);
        cluster_gather_lines(context->cluster, episodes, (size_t)context->options->rollout.group);
    }
    rollout_stats_free(&stats);
    return ok;
}

Rl rl_make(const RolloutContext *context) {
    return (Rl){.algorithm = {rl_step}, .context = context};
}
