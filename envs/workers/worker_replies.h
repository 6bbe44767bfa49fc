/* worker_replies.h: checks a worker's replies and reads them. Strings in the results are borrowed
 * from the JSON, and the caller frees each StringList, also after a failure. */
#ifndef ENVS_WORKERS_WORKER_REPLIES_H
#define ENVS_WORKERS_WORKER_REPLIES_H
#include "engine/base/json.h"
#include "engine/rollout/env.h"

typedef VEC(const char *) StringList;

/* Appends a member that is a list of strings, if it is there. */
bool reply_read_strings(StringList *out, const cJSON *json, const char *key, Error *err);
/* Fills the instructions and the syntax, whose stop strings are kept in `stops`. */
bool reply_read_greeting(Env *env, StringList *stops, const cJSON *json, Error *err);
/* At least one task, and none twice. */
bool reply_read_tasks(StringList *task_ids, const cJSON *json, Error *err);
/* The reply to a reset or a step, whose admissible actions are kept in `actions`. */
bool reply_read_turn(EnvReply *reply, StringList *actions, const cJSON *json, bool is_reset,
                     Error *err);
/* Whether `done` and `success`, if they are there, are true or false. */
bool reply_has_sound_ending(const cJSON *json);

#endif
