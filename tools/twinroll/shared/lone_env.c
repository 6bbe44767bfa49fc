#include "tools/twinroll/shared/lone_env.h"

#include "tools/twinroll/shared/commands.h"

int lone_env_open(LoneEnv *lone, const Settings *settings, Error *err) {
    int status = uv_loop_init(&lone->loop);
    if (status != 0) {
        error_write(err, "cannot start the event loop: %s", uv_strerror(status));
        return STATUS_FAILED;
    }
    RunInfo run = settings_run_info(settings);
    if (env_create(&lone->env, &settings->env, &run, &lone->loop, err)) return STATUS_DONE;
    uv_loop_close(&lone->loop);
    return STATUS_BAD_INPUT;
}

void lone_env_close(LoneEnv *lone) {
    lone->env->destroy(lone->env);
    uv_loop_close(&lone->loop);
}
