/* runtime.h: puts a device, an environment, an engine and a memory together as the settings say. */
#ifndef SHARED_RUNTIME_H
#define SHARED_RUNTIME_H
#include "engine/train/rollout_context.h"
#include "tools/twinroll/shared/env_runner.h"
#include "tools/twinroll/shared/settings.h"

/* All zeros is closed. It must not move while it is open. */
typedef struct {
    const Settings *settings; /* borrowed */
    RunInfo run;
    RolloutContext context;
    Device *device;
    EnvRunner env_runner;
} Runtime;

typedef enum {
    MODE_TRAIN,
    MODE_DRY_RUN, /* to train, but nothing is loaded */
    MODE_EVAL,
    MODE_SFT_EPISODES,
    MODE_SFT_CHATS, /* which needs no environment */
} RunMode;

/* Cheap checks come before the models are loaded. The caller closes it, also after a failure. */
bool runtime_open(Runtime *runtime, const Settings *settings, Cluster *cluster, RunMode mode,
                  Error *err);
/* Opens only the environment of `options` and its lists of tasks, as for training on one rank. */
bool runtime_open_environment(Runtime *runtime, const Settings *settings, const EnvOptions *options,
                              Error *err);
/* Begins the first training task, and appends its prompt to `ids` unless `vocabulary` is NULL. */
bool runtime_first_prompt(const Runtime *runtime, const Vocabulary *vocabulary, Ids *ids,
                          Error *err);
/* Says what will run where, and in how much memory. */
void runtime_announce(const Runtime *runtime);
void runtime_close(Runtime *runtime);

#endif
