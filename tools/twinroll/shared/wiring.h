/* wiring.h: puts a device, an environment, an engine and a memory together as the settings say. */
#ifndef SHARED_WIRING_H
#define SHARED_WIRING_H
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
} Wiring;

typedef enum {
    PURPOSE_TRAIN,
    PURPOSE_PLAN, /* to train, but nothing is loaded */
    PURPOSE_EVALUATE,
    PURPOSE_LEARN_EPISODES,
    PURPOSE_LEARN_CHATS, /* which needs no environment */
} Purpose;

/* Cheap checks come before the models are loaded. The caller closes it, also after a failure. */
bool wiring_open(Wiring *wiring, const Settings *settings, Cluster *cluster, Purpose purpose,
                 Error *err);
/* Opens only the environment of `options` and its lists of tasks, as for training on one rank. */
bool wiring_open_environment(Wiring *wiring, const Settings *settings, const EnvOptions *options,
                             Error *err);
/* Begins the first training task, and appends its prompt to `ids` unless `vocabulary` is NULL. */
bool wiring_first_prompt(const Wiring *wiring, const Vocabulary *vocabulary, Ids *ids, Error *err);
/* Says what will run where, and in how much memory. */
void wiring_announce(const Wiring *wiring);
void wiring_close(Wiring *wiring);

#endif
