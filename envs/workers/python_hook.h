/* python_hook.h: a Hook that is a user's Python function, in one worker process that lives as long
 * as the hook does. What the function prints is logged. */
#ifndef ENVS_WORKERS_PYTHON_HOOK_H
#define ENVS_WORKERS_PYTHON_HOOK_H
#include <uv.h>

#include "engine/config/config.h"
#include "engine/train/hook.h"

typedef struct {
    char *advantage, *python;
    double timeout_s;
} HookOptions;

extern const ConfigRow HOOK_ROWS[];

/* Runs the loop until the function is loaded, in `workdir`. It never gets the key in the variable
 * `key_env`. Borrows `workdir` and `loop`. *out is NULL on failure, and if no function is named. */
bool python_hook_create(Hook **out, const HookOptions *options, const char *workdir,
                        const char *key_env, uv_loop_t *loop, Error *err);

#endif
