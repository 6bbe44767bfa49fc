/* shipped_worker.h: environments served by a script of envs/workers. The benchmarks run in the
 * Python environments that tools/setup-env made for them. */
#ifndef ENVS_WORKERS_SHIPPED_WORKER_H
#define ENVS_WORKERS_SHIPPED_WORKER_H
#include "envs/envs.h"

/* Appends the interpreter and envs/workers/NAME_worker.py. If the first is missing, the error says
 * how to set up `env_name`. The caller frees `command`, also after a failure. */
bool shipped_worker_find(Strings *command, const char *name, const char *env_name, Error *err);

/* A pool that runs envs/workers/NAME_worker.py, or env.command if that is set. */
bool shipped_worker_create(Env **out, const EnvOptions *options, const RunInfo *run,
                           const char *name, const char *data, uv_loop_t *loop, Error *err);

bool webshop_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                    Error *err);
bool scienceworld_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                         Error *err);
/* env.name=python: the user's env.class, in the interpreter that env.command names. */
bool python_class_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                         Error *err);

#endif
