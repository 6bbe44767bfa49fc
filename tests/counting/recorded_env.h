/* recorded_env.h: an environment whose episodes last as long as recorded ones did, and show random
 * letters. An episode is won if it ends before the longest. */
#ifndef TESTS_COUNTING_RECORDED_ENV_H
#define TESTS_COUNTING_RECORDED_ENV_H
#include "engine/rollout/env.h"

typedef struct {
    Env env;
    const cJSON *groups; /* a list of lists of turns; task "i" plays list i, modulo their number */
    int longest;
    size_t task_bytes, observation_bytes;
    size_t n_resets; /* a group's episodes begin one after another */
} RecordedEnv;

/* Borrows `groups`. */
bool recorded_env_init(RecordedEnv *self, const cJSON *groups, int group_size, Error *err);

#endif
