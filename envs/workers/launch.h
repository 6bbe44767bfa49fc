/* launch.h: which program the workers of an environment run. A benchmark's is
 * envs/NAME/NAME_worker.py, in the Python environment that tools/setup-env made for it. */
#ifndef ENVS_WORKERS_LAUNCH_H
#define ENVS_WORKERS_LAUNCH_H
#include "envs/envs.h"

/* Appends that interpreter and script. If the first is missing, the error says how to set up
 * `env_name`. The caller frees `command`, also after a failure. */
bool shipped_worker_find(Strings *command, const char *name, const char *env_name, Error *err);

/* A pool that runs them, or env.command if that is set, with envs/workers on PYTHONPATH. */
bool shipped_worker_start(Env **out, const EnvOptions *options, const RunInfo *run,
                          const char *name, const char *data, uv_loop_t *loop, Error *err);

#endif
