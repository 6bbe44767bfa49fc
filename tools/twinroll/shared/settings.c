#include "tools/twinroll/shared/settings.h"

#include "engine/base/files.h"
#include "engine/base/http.h"
#include "engine/base/secret.h"
#include "engine/run/run_folder.h"

#define ROWS_OF Settings
const ConfigRow SETTINGS_ROWS[] = {
    NESTED_ROWS(engine, ENGINE_ROWS),
    NESTED_ROWS(method, METHOD_ROWS),
    NESTED_ROWS(env, ENV_ROWS),
    NESTED_ROWS(hook, HOOK_ROWS),
    NESTED_ROWS(serve, SERVE_ROWS),
    NESTED_ROWS(bench, BENCH_ROWS),
    {0},
};

RunInfo settings_run_info(const Settings *settings) {
    const RolloutOptions *rollout = &settings->engine.rollout;
    return (RunInfo){.seed = settings->engine.seed,
                     .n_steps = settings->engine.run.steps,
                     .group_size = rollout->group,
                     .max_turns = rollout->max_turns,
                     .n_shown_turns =
                         rollout->history == HISTORY_CHAT ? rollout->max_turns : rollout->window,
                     .max_tokens = rollout->max_prompt_tokens + rollout->max_response_tokens,
                     .key_env = settings->method.skills.reflector.api.key_env};
}

/* Anything else that names no variable may be the key itself, even if it is in capitals. */
static bool is_usual_name(const char *name) {
    return !name[strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")] &&
           (text_ends_with(name, "_KEY") || text_ends_with(name, "_TOKEN"));
}

/* Whether the run has stored the key already, in which case a refusal would only lock it. */
static bool is_saved(const Settings *settings, const Strings *keys) {
    const char *run_dir = settings->engine.run.dir;
    AUTO_FREE Text config = {0};
    return *run_dir &&
           file_read_optional(&config, run_dir, RUN_CONFIG_FILE, JSON_MAX_FILE_BYTES,
                              &(Error){0}) &&
           config.n && secret_is_in(config.items, keys);
}

/* `json` is a setting, or a section of them. */
static bool check_no_key(cJSON *json, const char *name, const Strings *keys, Error *err) {
    if (!cJSON_IsObject(json))
        return !secret_hide_in_json(json, keys) ||
               error_set(
                   err, "%s holds the reflector's key, and would be saved with the run: %s", name,
                   text_starts_with(name, "env.")
                       ? "have the worker read its variable, and name that in env.pass_variables"
                       : "give it only in the variable of api.key_env");
    bool ok = true;
    for (cJSON *item = json->child; ok && item; item = item->next) {
        AUTO_FREE char *inner = text_format("%s%s%s", name, *name ? "." : "", item->string);
        ok = check_no_key(item, inner, keys, err);
    }
    return ok;
}

static bool check_values(const Settings *settings, Error *err) {
    const Strings *passed = &settings->env.pass_variables;
    for (size_t i = 0; i < passed->n; i++)
        if (strchr(passed->items[i], '='))
            return error_set(err, "env.pass_variables takes variables' names, with no values");
    AUTO(strings_free)
    Strings keys = secret_list_keys(settings->method.skills.reflector.api.key_env);
    AUTO_JSON cJSON *json = config_to_json(settings_config(settings));
    return check_no_key(json, "", &keys, err) || is_saved(settings, &keys);
}

bool settings_check_secrets(const Settings *settings, Error *err) {
    if (http_url_may_hold_secret(settings->method.skills.reflector.api.url))
        return error_set(err, "api.url may not hold a password, a query or a fragment, as it is "
                              "saved with the run: give the key in the variable of api.key_env");
    if (http_url_may_hold_secret(settings->env.url))
        return error_set(
            err,
            "env.url may not hold a password, a query or a fragment, as it is saved with the run");
    const char *name = settings->method.skills.reflector.api.key_env;
    if (*name && !is_usual_name(name) && !getenv(name))
        return error_set(err,
                         "api.key_env must be the name of an environment variable that is set, "
                         "and not the key itself; if no key is needed, set api.key_env=");
    return check_values(settings, err);
}
