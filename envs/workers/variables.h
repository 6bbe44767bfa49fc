/* variables.h: the environment variables of a worker process. */
#ifndef ENVS_WORKERS_VARIABLES_H
#define ENVS_WORKERS_VARIABLES_H
#include "engine/base/text.h"

/* This process's own, each as NAME=value, for the caller to free. Those that are the reflector's,
 * or hold one of `keys`, are left out unless `passed` names them. `python_path` is a folder to add
 * to PYTHONPATH, or NULL. */
Strings variables_for_worker(const Strings *passed, const char *python_path, const char *key_env,
                             const Strings *keys);

#endif
