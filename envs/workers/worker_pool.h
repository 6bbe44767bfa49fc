/* worker_pool.h: an environment served by env.workers processes, each playing many episodes.
 * A worker that fails takes only its own episodes with it, and the next reset replaces it. */
#ifndef ENVS_WORKERS_WORKER_POOL_H
#define ENVS_WORKERS_WORKER_POOL_H
#include "envs/envs.h"

/* Runs `command`, which is copied, and tells it that its data is in `data`. The first worker has
 * answered the handshake when this returns; the others start when they are needed. */
bool worker_pool_create(Env **out, const EnvOptions *options, const RunInfo *run,
                        const Strings *command, const char *data, uv_loop_t *loop, Error *err);

/* env.name=worker: a pool that runs env.command. */
bool worker_pool_create_custom(Env **out, const EnvOptions *options, const RunInfo *run,
                               uv_loop_t *loop, Error *err);

#endif
