/* engine.h: the models and device memory of a command, in three stages: open, plan, load.
 *
 * The plan decides how device memory is used before any is, so a step allocates none. The KV cache
 * and training's activations and gradient take turns in one arena, and each gets as much of the
 * budget as it can use: more KV pages and slots of recurrent state, and fewer layers under
 * activation checkpointing. */
#ifndef TRAIN_ENGINE_H
#define TRAIN_ENGINE_H
#include "engine/learn/advantages.h"
#include "engine/learn/update.h"
#include "engine/model/embedder.h"
#include "engine/rollout/memory.h"
#include "engine/rollout/stats.h"
#include "engine/train/options.h"

/* What a command needs. With none of the first three, no policy is opened. */
typedef struct {
    bool samples;
    bool scores; /* over every row of the head, as transformers does; not with `trains` */
    bool trains;
    bool samples_base;    /* also from the model as it was before any training */
    const char *embedder; /* a folder or a hub name, or NULL */

    /* For rollouts these are all zeros: the rollout's limits hold, the chat template is opened, and
     * there is an adapter unless train.weights=all. A command that has tokenized its own input sets
     * them. */
    Vocabulary *vocabulary; /* the engine takes it, and leaves it closed */
    int n_positions;        /* of the longest sequence; it is cut to the model's */
    int n_sequences;
    int max_cached_contexts; /* that the plan gives caches to, if not all the sequences */

    bool only_plans; /* for each of the ranks that `gpus` would start, and loads nothing */
    Cluster *cluster;
} EngineUse;

typedef struct {
    SchedulerSizes scheduler;  /* all zeros without sampling */
    TrainPassSizes train_pass; /* all zeros without scoring or training */
    Workload workload;
    size_t weight_bytes, adapter_bytes, embedder_bytes, workspace_bytes;
    int n_shards; /* of the optimiser, if all weights are trained; otherwise 0 */
    size_t sampling_bytes, training_bytes; /* the arena is the larger */
    size_t budget_bytes;
    bool is_limit_unmet; /* memory.limit_gb is more than is free, so that is the budget */
} Plan;

/* The engine owns all of it but the options, the device and the cluster. Parts that the use does
 * not ask for are NULL. */
typedef struct {
    ModelClient client;
    const EngineOptions *options;
    EngineUse use;
    Device *device;
    Cluster *cluster;
    Plan plan;

    Policy policy;
    Embedder *embedder;
    Scheduler *scheduler;
    TrainPass *train_pass;

    /* For training only: */
    Reducer *reducer;   /* NULL in a job of one rank */
    Adapter *reference; /* the first adapter, if there was one and a KL term needs it */
    Decoder *base;      /* the first weights, if all are trained and something needs those */
    Optimiser optimiser;
    Advantages advantages;
    Learner learner;

    Arena state, shared;
    SuccessSignals success_signals; /* of the environment in training; a checkpoint keeps them */
    Text packed_backlog;            /* and this; see backlog.h */
} Engine;

/* All three stages, or the first two for `only_plans`. Borrows `device` and `options`. The caller
 * destroys the engine, also after a failure. */
bool engine_create(Engine **out, Device *device, const EngineOptions *options, EngineUse use,
                   Error *err);
/* Accepts NULL. In a job of several ranks, all must come here. */
void engine_destroy(Engine *engine);

/* Without the adapter, or before any training. */
static inline Model engine_base_model(const Engine *engine) {
    return (Model){engine->base ? engine->base : engine->policy.decoder, NULL};
}

/* The stages, for a caller with checks of its own between them. Opening checks the models' files.
 */
bool engine_open(Engine **out, Device *device, const EngineOptions *options, EngineUse use,
                 Error *err);
/* What cannot fit is refused, with the table and what to lower. */
bool engine_plan(Engine *engine, Error *err);
bool engine_load(Engine *engine, Error *err);

/* The table, for the caller to free. */
char *plan_describe(const Plan *plan);

#endif
