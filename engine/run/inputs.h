/* inputs.h: digests of what a run reads from outside its folder, by which it notices a change. */
#ifndef RUN_INPUTS_H
#define RUN_INPUTS_H
#include "engine/config/config.h"
#include "engine/rollout/env.h"

#define INPUT_POLICY "digest/model"
#define INPUT_EMBEDDER "digest/embedder"
#define INPUT_CODE "digest/environment.code"
#define INPUT_DATA "digest/environment.data"
#define INPUT_TRAIN_TASKS "digest/environment.train_tasks"
#define INPUT_VALIDATION_TASKS "digest/environment.validation_tasks"
#define INPUT_N_VALIDATION_TASKS "count/validation_tasks"

/* All borrowed. */
typedef struct {
    Env *env; /* or NULL */
    const Strings *train_tasks, *validation_tasks;
    const Strings *data; /* the files and folders that it may read */
    const char *index;   /* a folder that it writes, perhaps among those */
} EnvInputs;

void inputs_add_digest(cJSON *inputs, const char *key, uint64_t digest);
/* Adds members below INPUT_POLICY and, if it `embeds`, INPUT_EMBEDDER. Reads all the weights. */
bool inputs_add_models(cJSON *inputs, Config config, const char *chat_format, bool embeds,
                       Error *err);
/* Its data, less what the job itself writes, for the caller to free. */
Strings inputs_list_data(const EnvInputs *environment);
/* Adds the others, as far as there is an environment that has listed its tasks. */
bool inputs_add_environment(cJSON *inputs, const EnvInputs *environment, Error *err);

#endif
