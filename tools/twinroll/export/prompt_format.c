#include "tools/twinroll/export/prompt_format.h"

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/rollout/prompt.h"
#include "engine/run/run_folder.h"
#include "tools/twinroll/shared/env_runner.h"

/* What stands in `prompt` where the chat template puts a system message's content, or NULL. */
static char *find_system_message(const Vocabulary *vocabulary, const char *prompt) {
    AUTO_FREE Ids ids = {0};
    AUTO_FREE Text frame = {0};
    chat_encode(vocabulary->chat, &ids, &(Message){ROLE_SYSTEM, "@"}, 1, false, &(Error){""});
    tokenizer_decode(vocabulary->tokenizer, &frame, ids.items, ids.n);
    const char *mark = frame.n ? strchr(frame.items, '@') : NULL;
    char *message = NULL;
    if (mark && strncmp(prompt, frame.items, (size_t)(mark - frame.items)) == 0) {
        const char *start = prompt + (mark - frame.items), *end = strstr(start, mark + 1);
        if (end) message = text_repair(start, (size_t)(end - start));
    }
    return message;
}

typedef struct {
    const Vocabulary *vocabulary;
    char *system;
} LogSearch;

/* Stops at the first prompt. An episode's own instructions are not the environment's. */
static bool search_episode(void *user, const cJSON *episode, size_t line, Error *err) {
    (void)line;
    LogSearch *search = user;
    const char *prompt =
        json_string(cJSON_GetArrayItem(json_get(episode, "turns"), 0), "prompt", "");
    if (*prompt && !json_get(episode, "instructions"))
        search->system = find_system_message(search->vocabulary, prompt);
    return !*prompt || error_set(err, "found");
}

static char *read_logged_system_message(const SavedRun *saved) {
    LogSearch search = {.vocabulary = &saved->policy.vocabulary};
    AUTO_FREE char *path = run_folder_step_path(saved->run_dir, "episodes", saved->step, ".jsonl");
    json_lines_read(path, search_episode, &search, &(Error){""});
    return search.system;
}

static cJSON *describe(const Settings *settings, const Env *env) {
    return prompt_describe_format(&(Prompter){.options = &settings->engine.rollout, .env = env});
}

/* NULL unless `system` shows the default syntax. It ends with a sentence that shows the tags, but
 * not the stop strings, which only a user's own environment may have. */
static cJSON *match_default_syntax(const Settings *settings, const char *system) {
    if (env_is_users_own(&settings->env) && settings->engine.rollout.response == RESPONSE_REASONING)
        return NULL;
    cJSON *format = describe(settings, &(Env){.instructions = "", .syntax = DEFAULT_ACTION_SYNTAX});
    if (text_ends_with(system, json_string(format, "how_to_answer", ""))) return format;
    cJSON_Delete(format);
    return NULL;
}

static cJSON *ask_environment(const Settings *settings, bool knows_system) {
    EnvOptions options = settings->env;
    options.workers = 1;
    EnvRunner runner = {0};
    Error err;
    bool starts = env_runner_open(&runner, &options, settings_run_info(settings), &err);
    if (!starts)
        log_warning(
            "agent.json will lack the environment's %saction syntax, as it does not start: %s",
            knows_system ? "" : "system message and ", err.message);
    cJSON *format = starts ? describe(settings, runner.env) : cJSON_CreateObject();
    env_runner_close(&runner);
    return format;
}

/* Runs of 0.1.0 lack the file, and so does `sft` on chats, which never starts its environment. The
 * logged prompts come first: they show what was trained on, and need none of the tasks' data. */
cJSON *prompt_format_of_run(const SavedRun *saved) {
    cJSON *format = NULL;
    Error err;
    if (!json_read_optional(&format, saved->run_dir, RUN_PROMPT_FORMAT_FILE, &err))
        log_warning("%s", err.message);
    if (format) return format;

    AUTO_FREE char *system = read_logged_system_message(saved);
    if (system) format = match_default_syntax(&saved->settings, system);
    if (!format) format = ask_environment(&saved->settings, system != NULL);
    if (system) {
        cJSON_DeleteItemFromObjectCaseSensitive(format, "system");
        cJSON_AddStringToObject(format, "system", system);
    }
    return format;
}
