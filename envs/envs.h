/* envs.h: the environments, by the name in env.name. */
#ifndef ENVS_ENVS_H
#define ENVS_ENVS_H
#include <uv.h>

#include "engine/config/config.h"
#include "engine/rollout/env.h"
#include "engine/rollout/options.h"

typedef struct {
    char *name, *data;
    int difficulty;
    char *train_split, *val_split;
    Strings command;
    char *workdir;
    int workers;
    double timeout_s;
    char *class_name;
    Strings pass_variables, assignments;
    char *search_corpus, *search_index, *search_url;
    int search_passages, search_retries;
    char *webshop_code, *scienceworld_task;
} EnvOptions;

extern const ConfigRow ENV_ROWS[];

bool env_is_users_own(const EnvOptions *options);
/* env.data, search.corpus and the files that values of env.options name, for the caller to free. */
Strings env_list_data(const EnvOptions *options);

/* Borrows `options` and `loop`, which must outlive the environment. May run the loop. */
bool env_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                Error *err);

#endif
