/* envs.h: the environments, by the name in env.name. */
#ifndef ENVS_ENVS_H
#define ENVS_ENVS_H
#include <uv.h>

#include "engine/config/config.h"
#include "engine/rollout/env.h"
#include "engine/rollout/options.h"
#include "envs/search/options.h"

typedef struct {
    char *name, *data;
    int difficulty;
    bool sparse;
    char *train_split, *val_split;
    Strings command;
    char *workdir;
    int workers;
    double timeout_s;
    char *class_name, *url;
    Strings pass_variables, assignments;
    SearchOptions search;
    char *webshop_code, *scienceworld_task; /* which the protocol's handshake carries */
} EnvOptions;

extern const ConfigRow ENV_ROWS[];

bool env_is_users_own(const EnvOptions *options);
/* env.data, search.corpus and the files that values of env.options name, for the caller to free. */
Strings env_list_data(const EnvOptions *options);

/* env.data, or else the environment's own folder in the cache, or else "". For the caller to free.
 */
char *env_data_folder(const EnvOptions *options);
/* Appends the absolute path of a file, if there is one of that name. `workdir` may be NULL. */
void env_add_file(Strings *paths, const char *workdir, const char *name);

/* Borrows `options` and `loop`, which must outlive the environment. May run the loop. On failure
 * *out is NULL. */
typedef bool EnvCreate(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                       Error *err);

EnvCreate env_create; /* whichever of those below env.name chooses */

EnvCreate chores_create;            /* a small household game, and the template for one in C */
EnvCreate alfworld_create;          /* interprets ALFWorld's game files, and replies at once */
EnvCreate alfworld_official_create; /* the same games on the official package, with no expert */
EnvCreate search_create;            /* question answering, in Search-R1's protocol */
EnvCreate shipped_worker_create;    /* envs/NAME/NAME_worker.py, for env.name=NAME */
EnvCreate python_class_create;      /* the user's env.class, in the interpreter of env.command */
EnvCreate custom_worker_create;     /* the user's env.command */
EnvCreate agent_create;             /* the user's agent, through an OpenAI-compatible endpoint */
EnvCreate dataset_create;           /* prompts, and TRL's reward functions */
EnvCreate openenv_create;           /* the server at env.url */

#endif
