#include "envs/workers/worker_replies.h"

#include <math.h>

#include "engine/base/string_map.h"

static bool wrong_member(Error *err, const char *key, const char *expected) {
    return error_set(err, "the worker's reply needs \"%s\" to be %s", key, expected);
}

/* In each reader, a missing member leaves the default in *out. A string with none is required. */

static bool read_string(const char **out, const cJSON *json, const char *key, Error *err) {
    *out = json_string(json, key, json_get(json, key) ? NULL : *out);
    return *out || wrong_member(err, key, "a string");
}

static bool read_flag(bool *out, const cJSON *json, const char *key, Error *err) {
    const cJSON *member = json_get(json, key);
    *out = json_bool(json, key, *out);
    return !member || cJSON_IsBool(member) || wrong_member(err, key, "true or false");
}

static bool read_number(double *out, const cJSON *json, const char *key, Error *err) {
    *out = json_number(json, key, json_get(json, key) ? NAN : *out);
    /* Advantages square rewards in fp32. */
    return fabs(*out) <= 1e12 || wrong_member(err, key, "a finite number, from -1e12 to 1e12");
}

bool reply_read_strings(StringList *out, const cJSON *json, const char *key, Error *err) {
    const cJSON *array = json_get(json, key), *item = NULL;
    if (array && !cJSON_IsArray(array)) return wrong_member(err, key, "a list of strings");
    cJSON_ArrayForEach (item, array) {
        if (!cJSON_IsString(item) || !*item->valuestring)
            return wrong_member(err, key, "a list of strings, none empty");
        VEC_PUSH(out, item->valuestring);
    }
    return true;
}

bool reply_read_greeting(Env *env, StringList *stops, const cJSON *json, Error *err) {
    env->syntax = DEFAULT_ACTION_SYNTAX;
    if (!read_string(&env->instructions, json, "instructions", err) ||
        !read_string(&env->syntax.open, json, "action_open", err) ||
        !read_string(&env->syntax.close, json, "action_close", err) ||
        !reply_read_strings(stops, json, "stops", err))
        return false;
    if (!*env->syntax.open) return wrong_member(err, "action_open", "a string that is not empty");
    if (!*env->syntax.close) return wrong_member(err, "action_close", "a string that is not empty");
    VEC_PUSH(stops, NULL);
    env->syntax.stops = stops->items;
    return true;
}

bool reply_read_tasks(StringList *task_ids, const cJSON *json, Error *err) {
    if (!reply_read_strings(task_ids, json, "tasks", err)) return false;
    if (task_ids->n == 0) return error_set(err, "the worker lists none");
    StringMap seen = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < task_ids->n; i++) {
        const char *id = task_ids->items[i];
        ok = string_map_get(&seen, id, strlen(id)) < 0 ||
             error_set(err, "the worker lists \"%s\" twice", id);
        string_map_put(&seen, id, strlen(id), 0);
    }
    string_map_free(&seen);
    return ok;
}

bool reply_read_turn(EnvReply *reply, StringList *actions, const cJSON *json, bool is_reset,
                     Error *err) {
    *reply = (EnvReply){.instructions = is_reset ? json_string(json, "instructions", NULL) : NULL,
                        .truncated = json_bool(json, "truncated", false),
                        .success_unknown = !json_get(json, "success"),
                        .invalid = !json_bool(json, "valid", true),
                        .has_score = json_get(json, "score") != NULL,
                        .info = json_get(json, "info")};
    bool has_kind = is_reset && json_get(json, "kind");
    bool ok = (!is_reset || read_string(&reply->task, json, "task", err)) &&
              (!has_kind || read_string(&reply->kind, json, "kind", err)) &&
              read_string(&reply->observation, json, "observation", err) &&
              reply_read_strings(actions, json, "actions", err) &&
              read_number(&reply->reward, json, "reward", err) &&
              read_number(&reply->score, json, "score", err) &&
              read_flag(&reply->done, json, "done", err) &&
              read_flag(&reply->success, json, "success", err);
    reply->actions = actions->items;
    reply->n_actions = actions->n;
    return ok;
}

bool reply_has_sound_ending(const cJSON *json) {
    Error err;
    return read_flag(&(bool){0}, json, "done", &err) &&
           read_flag(&(bool){0}, json, "success", &err);
}
