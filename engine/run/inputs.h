/* inputs.h: digests of what a run reads from outside its folder, by which it notices a change. */
#ifndef RUN_INPUTS_H
#define RUN_INPUTS_H
#include "engine/train/rollout_context.h"

#define INPUT_POLICY "digest/model"
#define INPUT_EMBEDDER "digest/embedder"
#define INPUT_CODE "digest/environment.code"
#define INPUT_DATA "digest/environment.data"
#define INPUT_TRAIN_TASKS "digest/environment.train_tasks"
#define INPUT_VALIDATION_TASKS "digest/environment.validation_tasks"
#define INPUT_N_VALIDATION_TASKS "count/validation_tasks"

void inputs_add_digest(cJSON *inputs, const char *key, uint64_t digest);
/* Adds members below INPUT_POLICY and, if it `embeds`, INPUT_EMBEDDER. Reads all the weights. */
bool inputs_add_models(cJSON *inputs, const Settings *settings, bool embeds, Error *err);
/* env.data, search.corpus and the files that values of env.options name, for the caller to free. */
Strings inputs_list_data(const Settings *settings);
/* Adds the others, as far as the agent has an environment and has listed its tasks. */
bool inputs_add_environment(cJSON *inputs, const RolloutContext *context, Error *err);

#endif
