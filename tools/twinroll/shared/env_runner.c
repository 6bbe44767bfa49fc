#include "tools/twinroll/shared/env_runner.h"

#include "engine/base/heartbeat.h"

enum { HEARTBEAT_MS = 200 };

/* A rank that waits for its environment is not hung: env.timeout_s bounds that. */
static void beat(uv_timer_t *timer) {
    (void)timer;
    heartbeat();
}

bool env_runner_open(EnvRunner *runner, const EnvOptions *options, RunInfo run, Error *err) {
    *runner = (EnvRunner){0};
    int status = uv_loop_init(&runner->loop);
    if (status != 0) return error_set(err, "cannot start the event loop: %s", uv_strerror(status));
    uv_timer_init(&runner->loop, &runner->heartbeat_timer);
    uv_timer_start(&runner->heartbeat_timer, beat, HEARTBEAT_MS, HEARTBEAT_MS);
    uv_unref((uv_handle_t *)&runner->heartbeat_timer);
    return env_create(&runner->env, options, &run, &runner->loop, err);
}

void env_runner_close(EnvRunner *runner) {
    if (!runner->heartbeat_timer.loop) return;
    if (runner->env) runner->env->destroy(runner->env);
    uv_close((uv_handle_t *)&runner->heartbeat_timer, NULL);
    uv_run(&runner->loop, UV_RUN_NOWAIT);
    uv_loop_close(&runner->loop);
    *runner = (EnvRunner){0};
}
