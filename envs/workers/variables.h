/* variables.h: the environment variables that a worker gets. */
#ifndef ENVS_WORKERS_VARIABLES_H
#define ENVS_WORKERS_VARIABLES_H
#include "envs/envs.h"

/* This process's own, each as NAME=value, for the caller to free. Those that are the reflector's,
 * or hold one of `keys`, are left out unless env.pass_variables names them. */
Strings variables_for_worker(const EnvOptions *options, const char *key_env, const Strings *keys);

#endif
