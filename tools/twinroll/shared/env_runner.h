/* env_runner.h: an environment with the event loop that it runs on. */
#ifndef SHARED_ENV_RUNNER_H
#define SHARED_ENV_RUNNER_H
#include "envs/envs.h"

/* All zeros is closed. It must not move while it is open. */
typedef struct {
    Env *env;
    uv_loop_t loop;
    uv_timer_t heartbeat_timer;
} EnvRunner;

/* Borrows `options`. The caller closes the runner, also after a failure. */
bool env_runner_open(EnvRunner *runner, const EnvOptions *options, RunInfo run, Error *err);
void env_runner_close(EnvRunner *runner);

#endif
