/* rollout_context.h: a policy and its memory in an environment: all that it takes to play tasks. */
#ifndef TRAIN_ROLLOUT_CONTEXT_H
#define TRAIN_ROLLOUT_CONTEXT_H
#include "engine/rollout/rollout_loop.h"
#include "engine/rollout/stats.h"
#include "engine/train/engine.h"

/* Whoever wires it together owns the parts. */
typedef struct {
    const EngineOptions *options;
    Cluster *cluster;
    uv_loop_t *loop;
    Env *env;
    Strings train_tasks, validation_tasks;
    Engine *engine;
    Memory *memory; /* NULL for a method with none */
} RolloutContext;

Prompter rollout_context_prompter(const RolloutContext *context);

typedef struct {
    Split split;
    int trial;       /* in validation, from 0; each has its own noise */
    double recall_s; /* grows by the time that the memory takes */
} Play;

/* Plays this rank's groups with the current adapter, and tallies those of all ranks, for the caller
 * to free. Warns of episodes that end in an error. */
bool rollout_context_play(const RolloutContext *context, Groups *groups, RolloutStats *stats,
                          Play *play, Error *err);

/* Concludes the memory's review, replaces it with that of all ranks, and applies it. */
bool rollout_context_remember(const RolloutContext *context, cJSON **review, int step, Error *err);

#endif
