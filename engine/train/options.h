/* options.h: the options of every module that a run assembles, and the rows of validation, the RL
 * step and SFT. */
#ifndef TRAIN_OPTIONS_H
#define TRAIN_OPTIONS_H
#include "engine/cluster/devices.h"
#include "engine/inference/scheduler.h"
#include "engine/learn/advantages.h"
#include "engine/learn/update.h"
#include "engine/model/policy.h"
#include "engine/rollout/options.h"
#include "engine/run/run_config.h"
#include "engine/train/schedule.h"

typedef struct {
    int every, tasks;
    double temperature;
    int trials, samples;
} EvalOptions;

extern const ConfigRow EVAL_ROWS[];

typedef struct {
    int num_iterations;
    bool filter_groups;
    int max_num_gen_batches;
} StepOptions;

extern const ConfigRow STEP_ROWS[];

typedef struct {
    char *data, *digest;
    bool successes_only;
    int epochs, batch;
    double lr;
} SftOptions;

extern const ConfigRow SFT_ROWS[];

typedef struct {
    PolicyOptions policy;
    int seed;
    DeviceOptions device;
    ClusterOptions cluster;
    RunOptions run;
    EvalOptions eval;
    RolloutOptions rollout;
    InferenceOptions inference;
    AdvantageOptions advantage;
    UpdateOptions update;
    OptimiserOptions optimiser;
    ScheduleOptions schedule;
    StepOptions step;
    SftOptions sft;
    char *embedder;
} EngineOptions;

extern const ConfigRow ENGINE_ROWS[];

/* Resets the options whose defaults depend on train.weights or rollout.max_staleness. Returns
 * whether it has, and the caller must then apply the user's values again. */
bool engine_options_suit_defaults(EngineOptions *options);

#endif
