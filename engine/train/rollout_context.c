#include "engine/train/rollout_context.h"

#include "engine/base/log.h"
#include "engine/rollout/gather.h"

Prompter rollout_context_prompter(const RolloutContext *context) {
    return (Prompter){&context->options->rollout, context->env,
                      &context->engine->policy.vocabulary};
}

static void warn_of_errors(const RolloutStats *stats, const EngineOptions *options) {
    EpisodeStats totals = rollout_stats_sum(stats, BOTH_ARMS, NULL);
    if (totals.n_errors)
        log_warning("%zu of %zu episodes ended in an error, %zu of them through their own action, "
                    "and count as losses. The first, %s",
                    totals.n_errors, totals.n_episodes, totals.n_forfeits, stats->first_error);
    if (options->rollout.constrain && totals.n_cut_off)
        log_warning("rollout.max_response_tokens cut off %zu of %zu responses", totals.n_cut_off,
                    totals.n_turns);
}

bool rollout_context_run(const RolloutContext *context, Groups *groups, Groups *early,
                         RolloutStats *stats, Split split, int trial, int policy_version,
                         Error *err) {
    const EngineOptions *options = context->options;
    Engine *engine = context->engine;
    double recall_s = 0;
    Prompter prompter = rollout_context_prompter(context);
    double temperature =
        split == SPLIT_TRAIN ? options->rollout.temperature : options->eval.temperature;
    RolloutLoop rollout_loop = {.loop = context->loop,
                                .env = context->env,
                                .memory = context->memory,
                                .scheduler = engine->scheduler,
                                .prompter = &prompter,
                                .temperature = (float)temperature,
                                .activity = split == SPLIT_TRAIN ? "playing" : "validating",
                                .forks = split == SPLIT_TRAIN && context->memory &&
                                         context->memory->fork,
                                .same_noise = split == SPLIT_VALIDATION,
                                .trial = trial,
                                .recall_s = &recall_s};
    scheduler_set_weights(engine->scheduler, policy_model(&engine->policy), policy_version);
    if (!rollout_loop_run(&rollout_loop, groups, early, err)) return false;
    /* Validation knows what training has seen, and leaves no trace on it. */
    SuccessSignals success_signals = engine->success_signals;
    *stats = rollout_stats_collect(context->cluster, groups, &success_signals);
    stats->recall_s = recall_s;
    if (split == SPLIT_TRAIN) engine->success_signals = success_signals;
    if (cluster_rank(context->cluster) == 0) warn_of_errors(stats, options);
    return true;
}

bool rollout_context_remember(const RolloutContext *context, const Groups *groups, cJSON **review,
                              int step, Error *err) {
    Memory *memory = context->memory;
    if (memory->conclude && !memory->conclude(memory, err)) return false;
    *review = groups_all_gather_json(context->cluster, groups, *review);
    return memory->apply(memory, *review, step, err);
}
