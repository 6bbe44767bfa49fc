#include "tools/twinroll/export/manifest.h"

#include "engine/base/log.h"
#include "engine/rollout/prompt.h"
#include "engine/run/run_folder.h"
#include "tools/twinroll/shared/env_runner.h"

enum { FORMAT_VERSION = 1 };

static void add_chat(cJSON *chat, const Trained *trained) {
    const Vocabulary *vocabulary = &trained->policy.vocabulary;
    cJSON *arguments = cJSON_AddObjectToObject(chat, "template_arguments");
    cJSON_AddBoolToObject(arguments, "enable_thinking",
                          trained->settings.engine.policy.chat.thinking);
    cJSON_AddStringToObject(arguments, "date_string", "26 Jul 2024");
    cJSON_AddNumberToObject(chat, "end_of_turn_id", chat_end_of_turn(vocabulary->chat));
    const Ids *stops = &vocabulary->stop_ids;
    cJSON *ids = cJSON_AddArrayToObject(chat, "stop_ids");
    for (size_t i = 0; i < stops->n; i++) {
        size_t first = 0;
        while (stops->items[first] != stops->items[i]) first++;
        if (first == i) cJSON_AddItemToArray(ids, cJSON_CreateNumber(stops->items[i]));
    }
}

/* NULL, after a warning, if it does not start. */
static cJSON *ask_environment(const Settings *settings) {
    EnvOptions options = settings->env;
    options.workers = 1;
    EnvRunner runner = {0};
    Error err;
    cJSON *format = NULL;
    if (env_runner_open(&runner, &options, settings_run_info(settings), &err))
        format = prompt_describe_format(
            &(Prompter){.options = &settings->engine.rollout, .env = runner.env});
    else
        log_warning("agent.json will lack the environment's system message and action syntax, as "
                    "it does not start: %s",
                    err.message);
    env_runner_close(&runner);
    return format;
}

/* Not every run has stored it: `sft` on chats, for one, never starts its environment. */
static void add_prompt_format(cJSON *section, const Trained *trained) {
    static const char *const KEYS[] = {"how_to_answer", "action_tags", "keeps_tags", "stops",
                                       "system"};
    cJSON *format = NULL;
    Error err;
    if (!json_read_optional(&format, trained->run_dir, RUN_PROMPT_FORMAT_FILE, &err))
        log_warning("%s", err.message);
    if (!format) format = ask_environment(&trained->settings);
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        cJSON *value = cJSON_DetachItemFromObjectCaseSensitive(format, KEYS[i]);
        cJSON_AddItemToObject(section, KEYS[i], value ? value : cJSON_CreateNull());
    }
    cJSON_Delete(format);
}

/* Copies the settings that `keys` names, up to a NULL, from a section of the run's config. */
static cJSON *add_section(cJSON *manifest, const cJSON *config, const char *name,
                          const char *const *keys) {
    cJSON *section = cJSON_AddObjectToObject(manifest, name);
    for (const char *const *key = keys; *key; key++)
        cJSON_AddItemToObject(section, *key,
                              cJSON_Duplicate(json_get(json_get(config, name), *key), true));
    return section;
}

static void add_memory(cJSON *manifest, const cJSON *config, const Trained *trained) {
    static const char *const SKILLS[] = {
        "min_similarity", "candidates", "top_k", "similarity_weight", "ucb", "utility", NULL};
    static const char *const TIPS[] = {"buffer", "min_similarity", "top_k", NULL};
    const char *kind = trained_memory_kind(trained);
    if (!kind) return;
    cJSON *section = add_section(manifest, config, kind, text_equal(kind, "tips") ? TIPS : SKILLS);
    cJSON_AddStringToObject(section, "embedder", trained->settings.engine.embedder);
}

cJSON *manifest_create(const Trained *trained) {
    static const char *const ENV[] = {"name", "max_turns", NULL};
    static const char *const ROLLOUT[] = {
        "response",          "constrain",           "history", "window", "show_actions",
        "max_prompt_tokens", "max_response_tokens", NULL};
    static const char *const EVAL[] = {"temperature", NULL};

    const Settings *settings = &trained->settings;
    cJSON *manifest = cJSON_CreateObject(), *config = config_to_json(settings_config(settings));
    cJSON_AddNumberToObject(manifest, "format_version", FORMAT_VERSION);
    cJSON_AddStringToObject(manifest, "twinroll", TWINROLL_VERSION);
    cJSON_AddStringToObject(manifest, "method", METHOD_NAMES[settings->method.kind]);
    cJSON_AddNumberToObject(manifest, "step", trained->step);
    cJSON_AddStringToObject(manifest, "base_model", settings->engine.policy.model);
    add_chat(cJSON_AddObjectToObject(manifest, "chat"), trained);
    add_prompt_format(add_section(manifest, config, "env", ENV), trained);
    cJSON *rollout = add_section(manifest, config, "rollout", ROLLOUT);
    cJSON_AddBoolToObject(
        rollout, "fold_actions",
        response_folds_actions(&settings->engine.rollout, env_is_users_own(&settings->env)));
    cJSON_AddTrueToObject(rollout, "task_once");
    add_section(manifest, config, "eval", EVAL);
    add_memory(manifest, config, trained);
    cJSON_Delete(config);
    return manifest;
}

void manifest_add_merge(cJSON *manifest, const Merge *merge, const Drift *drift) {
    cJSON *json = cJSON_AddObjectToObject(manifest, "merge");
    cJSON_AddStringToObject(json, "dtype", merge_dtype_name(merge->dtype));
    cJSON_AddNumberToObject(json, "unchanged", merge->unchanged);
    cJSON_AddNumberToObject(json, "error", merge->error);
    cJSON_AddNumberToObject(json, "turns", (double)drift->n_turns);
    cJSON_AddNumberToObject(json, "tokens", (double)drift->n_tokens);
    cJSON_AddNumberToObject(json, "mean_logprob_gap", drift->mean);
    cJSON_AddNumberToObject(json, "max_logprob_gap", drift->max);
}
