/* chores.h: a small household game, and the template for environments written in C. */
#ifndef ENVS_CHORES_CHORES_H
#define ENVS_CHORES_CHORES_H
#include "envs/envs.h"

bool chores_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                   Error *err);

#endif
