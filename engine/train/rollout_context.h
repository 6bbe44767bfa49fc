/* rollout_context.h: a policy and its memory in an environment: what training and validation need
 * to roll tasks out. */
#ifndef TRAIN_ROLLOUT_CONTEXT_H
#define TRAIN_ROLLOUT_CONTEXT_H
#include "engine/rollout/rollout_loop.h"
#include "engine/rollout/stats.h"
#include "engine/train/engine.h"
#include "engine/train/hook.h"

/* Whoever wires it together owns the parts. */
typedef struct {
    const EngineOptions *options;
    Cluster *cluster;
    uv_loop_t *loop;
    Env *env;
    Strings train_tasks, validation_tasks;
    Engine *engine;
    Memory *memory; /* NULL for a method with none */
    Hook *hook;     /* that has the last word on advantages, or NULL */
} RolloutContext;

Prompter rollout_context_prompter(const RolloutContext *context);

/* Rolls this rank's groups out with the current adapter, and gives the statistics of all ranks',
 * for the caller to free. In validation each `trial`, from 0, has its own noise. Warns of episodes
 * that end in an error. The tokens record `policy_version`, which only training reads. `early` is
 * as for rollout_loop_run, and is in no statistics. */
bool rollout_context_run(const RolloutContext *context, Groups *groups, Groups *early,
                         RolloutStats *stats, Split split, int trial, int policy_version,
                         Error *err);

/* Concludes the memory's review, replaces it with that of all ranks, and applies it. */
bool rollout_context_remember(const RolloutContext *context, const Groups *groups, cJSON **review,
                              int step, Error *err);

#endif
