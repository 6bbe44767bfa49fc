/* lone_env.h: an environment on a loop of its own, for the commands that load no model. */
#ifndef SHARED_LONE_ENV_H
#define SHARED_LONE_ENV_H
#include "envs/envs.h"
#include "tools/twinroll/shared/settings.h"

/* Must not move while it is open. */
typedef struct {
    uv_loop_t loop;
    Env *env;
} LoneEnv;

/* Returns an exit status. Only after STATUS_DONE is there anything to close. */
int lone_env_open(LoneEnv *lone, const Settings *settings, Error *err);
void lone_env_close(LoneEnv *lone);

#endif
