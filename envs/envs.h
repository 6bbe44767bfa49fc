/* envs.h: the environments, by the name in env.name. */
#ifndef ENVS_ENVS_H
#define ENVS_ENVS_H
#include <uv.h>

#include "engine/base/settings.h"
#include "engine/rollout/env.h"

/* Borrows `settings` and `loop`, which must outlive the environment. May run the loop. */
bool env_create(Env **out, const Settings *settings, uv_loop_t *loop, Error *err);

#endif
