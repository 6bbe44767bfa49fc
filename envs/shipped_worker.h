/* shipped_worker.h: environments served by a script of envs/workers, in the Python environment that
 * tools/setup-env made for them. */
#ifndef ENVS_SHIPPED_WORKER_H
#define ENVS_SHIPPED_WORKER_H
#include "envs/envs.h"

/* A pool that runs envs/workers/NAME_worker.py, or env.command if that is set. */
bool shipped_worker_create(Env **out, const Settings *settings, const char *name, const char *data,
                           uv_loop_t *loop, Error *err);

#endif
