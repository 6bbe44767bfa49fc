/* engine.h: the models and device memory of a run, opened and planned together. */
#ifndef TRAIN_ENGINE_H
#define TRAIN_ENGINE_H
#include "engine/learn/advantages.h"
#include "engine/learn/update.h"
#include "engine/rollout/memory.h"
#include "engine/rollout/stats.h"
#include "engine/train/plan.h"

/* The engine owns all of it but the settings and the cluster. */
typedef struct {
    ModelClient client;
    const EngineOptions *options;
    Cluster *cluster;
    Plan plan;

    Vocabulary vocabulary;
    Decoder *decoder;
    Adapter *adapter;
    Embedder *embedder; /* or NULL */
    Scheduler *scheduler;

    /* For training only: */
    Reducer *reducer; /* NULL in a job of one rank */
    Adapter *reference;
    Optimiser optimiser;
    Advantages advantages;
    Learner learner;

    Arena state, shared;
    SuccessSignals success_signals; /* of the environment in training; a checkpoint keeps them */
} Engine;

typedef struct {
    bool trains, embeds;
    bool only_plans; /* and loads nothing, so only the plan and the vocabulary are of use */
    Cluster *cluster;
} EngineUse;

/* Checks the models and the memory plan, and only then loads. Borrows `device` and `options`.
 * The caller destroys the engine, also after a failure. */
bool engine_create(Engine **out, Device *device, const EngineOptions *options, EngineUse use,
                   Error *err);
/* Accepts NULL. In a job of several ranks, all must come here. */
void engine_destroy(Engine *engine);

/* The part of engine_create that makes engine->plan, from the models that are open. One that only
 * plans stands for each of the ranks that `gpus` would start. */
bool engine_plan(Engine *engine, EngineUse use, Error *err);

#endif
