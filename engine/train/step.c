#include "engine/train/step.h"

#include <math.h>

#include "engine/base/log.h"
#include "engine/learn/balance.h"
#include "engine/learn/staleness.h"
#include "engine/learn/state_graph.h"
#include "engine/rollout/gather.h"
#include "engine/rollout/trajectories.h"
#include "engine/run/episode_log.h"
#include "engine/train/advantage_hook.h"
#include "engine/train/draws.h"
#include "engine/train/metrics.h"

typedef struct {
    Rl *rl;
    Groups *groups;
    RolloutStats *stats;
    cJSON *metrics;
    int number;
    TrajectoryGroups trajectories; /* of `groups` */
    cJSON *review_items;           /* what the memory is to learn */
} Step;

/* One crash of a worker can cost a whole step, but this many in a row are no accident. */
enum { MAX_LOST_STEPS = 3 };

static bool check_not_lost(const Step *step, Error *err) {
    int *n_lost = &step->rl->n_lost_steps;
    *n_lost = rollout_stats_mostly_failed(step->stats) ? *n_lost + 1 : 0;
    if (*n_lost < MIN(MAX_LOST_STEPS, step->rl->context->options->run.steps)) return true;
    return error_set(err, "most episodes of steps %d to %d ended in an error, such as the one %s",
                     step->number - *n_lost + 1, step->number, step->stats->first_error);
}

static bool roll_out(Step *step, Error *err) {
    return draws_roll_out(step->rl->context, &step->rl->backlog, step->groups, step->stats,
                          step->metrics, step->number, err) &&
           check_not_lost(step, err);
}

/* Whatever the estimator or the hook made of them. */
static void skip_unwanted(const Step *step) {
    for (size_t g = 0; g < step->groups->n; g++) {
        const TrajectoryGroup *group = &step->trajectories.items[g];
        for (size_t i = 0; i < group->trajectories.n + group->twins.n; i++) {
            const Trajectory *trajectory = trajectory_group_at(group, i);
            for (ModelCall *call = trajectory->calls.items;
                 call < trajectory->calls.items + trajectory->calls.n; call++) {
                if (!step->groups->items[g].discarded && !call->unheard) continue;
                call->advantage = 0;
                call->skipped = true;
            }
        }
    }
}

/* From here on, learning sees only the trajectories. */
static bool score(Step *step, Error *err) {
    Memory *memory = step->rl->context->memory;
    if (memory && memory->add_rewards &&
        !memory->add_rewards(memory, step->groups, step->number, err))
        return false;
    bool without_memory = memory && memory->trains_without_memory &&
                          memory->trains_without_memory(memory, step->number);
    Prompter prompter = rollout_context_prompter(step->rl->context);
    if (!rollout_make_trajectories(&step->trajectories, step->groups, &prompter, without_memory,
                                   err) ||
        !advantages_assign(&step->rl->context->engine->advantages, &step->trajectories,
                           memory ? memory->credit_weight : 0, err))
        return false;
    const AdvantageOptions *options = &step->rl->context->options->advantage;
    for (size_t g = 0; memory && memory->fork && g < step->trajectories.n; g++)
        state_graph_credit_twins(&step->trajectories.items[g], options->graph_gamma,
                                 options->penalty, memory->distil_weight);
    if (step->rl->context->hook) {
        rollout_record_advantages(step->groups, &step->trajectories);
        if (!advantage_hook_apply(step->rl->context, step->groups, &step->trajectories,
                                  step->metrics, step->number, err))
            return false;
    }
    skip_unwanted(step);
    rollout_record_advantages(step->groups, &step->trajectories);
    return true;
}

static bool review(Step *step, Error *err) {
    Memory *memory = step->rl->context->memory;
    if (!memory) return true;
    status_show("reflecting", 0, 0);
    return memory->review(memory, &step->review_items, step->groups, step->number, err);
}

static bool update(Step *step, Error *err) {
    const EngineOptions *options = step->rl->context->options;
    const Learner *learner = &step->rl->context->engine->learner;
    const Memory *memory = step->rl->context->memory;
    bool masks = memory && memory->min_logprob;
    Minibatches minibatches = minibatches_split(
        learner->cluster, &step->trajectories, &options->update,
        masks ? (float)*memory->min_logprob : -INFINITY, memory ? (size_t)memory->min_updates : 0);
    double lr =
        schedule_rate(&options->schedule, options->optimiser.lr, step->number, options->run.steps);
    AUTO(received_free) Received received = {0};
    for (size_t m = 0; m < minibatches.n; m++)
        balance_examples(learner, &minibatches.items[m], &received);
    Staleness staleness = {0};
    bool ok = !options->rollout.max_staleness ||
              staleness_correct(&staleness, learner, &minibatches, step->number - 1,
                                options->rollout.temperature, err);
    UpdateStats stats = {.n_nodes = staleness.n_nodes};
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
    VEC_FREE(&staleness.storage);
    if (!ok) return false;
    update_collect_stats(learner, &stats);
    metrics_add_updates(step->metrics, &stats);
    metrics_add_staleness(step->metrics, &staleness.sums);
    metrics_add(step->metrics, "policy/lr", lr);
    if (masks)
        metrics_add_mean(step->metrics, "policy/masked", (double)stats.n_masked,
                         stats.n_scored - stats.n_distilled);
    if (memory && memory->trains_without_memory)
        metrics_add(step->metrics, "policy/off_policy_turns", (double)stats.n_off_policy);
    return true;
}

static bool remember(Step *step, Error *err) {
    Memory *memory = step->rl->context->memory;
    if (!memory) return true;
    status_show("remembering", 0, 0);
    if (!rollout_context_remember(step->rl->context, step->groups, &step->review_items,
                                  step->number, err))
        return false;
    if (cluster_rank(step->rl->context->cluster) == 0)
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

/* Under LoRA, a reflector's requests run beside the update. But once all weights have begun to
 * change, the last step can no longer be saved, so whatever may fail or wait comes before. */
static bool learn(Step *step, Error *err) {
    return step->rl->context->engine->policy.adapter ? timed("time/update", update, step, err) &&
                                                           timed("time/memory", remember, step, err)
                                                     : timed("time/memory", remember, step, err) &&
                                                           timed("time/update", update, step, err);
}

bool rl_train(Rl *self, Groups *groups, cJSON *metrics, int number, Error *err) {
    RolloutStats stats = {0};
    Step step = {self, groups, &stats, metrics, .number = number};
    bool ok = timed("time/rollout", roll_out, &step, err) &&
              timed("time/score", score, &step, err) && timed("time/review", review, &step, err) &&
              learn(&step, err);
    cJSON_Delete(step.review_items);
    trajectory_groups_free(&step.trajectories);
    rollout_stats_free(&stats);
    return ok;
}

static bool rl_step(Algorithm *algorithm, Text *episodes, cJSON *metrics, int number, Error *err) {
    Rl *self = (Rl *)algorithm;
    const RolloutContext *context = self->context;
    AUTO(groups_free) Groups groups = {0};
    if (!rl_train(self, &groups, metrics, number, err)) return false;
    episode_log_add(episodes, &groups, context->engine->policy.vocabulary.tokenizer);
    groups_gather_lines(context->cluster, &groups, episodes);
    return true;
}

Rl rl_make(const RolloutContext *context) {
    return (Rl){.algorithm = {rl_step}, .context = context};
}

void rl_free(Rl *self) { backlog_close(&self->backlog, self->context); }
