/* worker_pool.h: an environment served by env.workers processes, each playing many episodes.
 * A worker that fails on one episode is replaced, and its other episodes are replayed. */
#ifndef ENVS_WORKERS_WORKER_POOL_H
#define ENVS_WORKERS_WORKER_POOL_H
#include "envs/envs.h"

/* What a pool runs. It is all copied, but for `workdir`. */
typedef struct {
    const Strings *command;
    const char *data, *class_name; /* for the handshake */
    const char *workdir;           /* NULL for this process's */
    const char *python_path;       /* a folder to add to PYTHONPATH, or NULL */
} WorkerLaunch;

/* The first worker has answered the handshake when this returns; the others start when they are
 * needed. */
bool worker_pool_create(Env **out, const EnvOptions *options, const RunInfo *run,
                        const WorkerLaunch *launch, uv_loop_t *loop, Error *err);

/* Adds env.options to a handshake's settings. */
bool worker_add_options(cJSON *json, const EnvOptions *options, Error *err);

#endif
