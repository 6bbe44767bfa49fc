#include "tools/twinroll/export/instructions.h"

#include "engine/base/log.h"
#include "engine/rollout/prompt.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/lone_env.h"

/* Takes the ids. */
static char *decode(const Vocabulary *vocabulary, Ids *ids) {
    Text text = {0};
    tokenizer_decode(vocabulary->tokenizer, &text, ids->items, ids->n);
    VEC_FREE(ids);
    return text_take(&text);
}

/* What stands in `prompt` where the chat format puts a system message's content, or NULL. */
static char *find_system_message(const Vocabulary *vocabulary, const char *prompt) {
    Ids ids = {0};
    chat_encode(vocabulary->chat, &ids, &(Message){ROLE_SYSTEM, "@"}, 1, false, &(Error){""});
    char *frame = decode(vocabulary, &ids), *message = NULL;
    const char *mark = strchr(frame, '@');
    if (mark && strncmp(prompt, frame, (size_t)(mark - frame)) == 0) {
        const char *start = prompt + (mark - frame), *end = strstr(start, mark + 1);
        if (end) message = text_repair(start, (size_t)(end - start));
    }
    free(frame);
    return message;
}

/* The system message that the engine writes for `env` with these instructions. */
static char *write_system_message(const Settings *settings, const Env *env, const char *text) {
    return prompt_system_message(&(Prompter){.options = &settings->engine.rollout, .env = env},
                                 text);
}

static void add_syntax(cJSON *object, const Env *env, const Settings *settings) {
    const ActionSyntax *syntax = &env->syntax;
    char *sentence = write_system_message(settings, env, "");
    cJSON_AddStringToObject(object, "how_to_answer", sentence);
    free(sentence);
    bool has_tags = syntax->keeps_tags || settings->engine.rollout.response == RESPONSE_REASONING;
    cJSON *tags = cJSON_AddArrayToObject(object, "action_tags");
    for (const ActionKind *kind = syntax->kinds; has_tags && kind->open; kind++)
        cJSON_AddItemToArray(tags,
                             cJSON_CreateStringArray((const char *[]){kind->open, kind->close}, 2));
    cJSON_AddBoolToObject(object, "keeps_tags", syntax->keeps_tags);
    cJSON *stops = cJSON_AddArrayToObject(object, "stops");
    for (const char *const *stop = syntax->stops; has_tags && stop && *stop; stop++)
        cJSON_AddItemToArray(stops, cJSON_CreateString(*stop));
}

/* A system message ends with a sentence on how to answer, which shows the tags. It does not show
 * stop strings, which only a user's own environment may have. */
static bool has_default_syntax(const Trained *trained, const char *system) {
    const Settings *settings = &trained->settings;
    bool is_own = env_is_users_own(&settings->env);
    if (!system || (is_own && settings->engine.rollout.response == RESPONSE_REASONING))
        return false;
    char *sentence = write_system_message(settings, &(Env){.syntax = DEFAULT_ACTION_SYNTAX}, "");
    bool is_default = text_ends_with(system, sentence);
    free(sentence);
    return is_default;
}

static void ask_environment(cJSON *object, char **system, const Trained *trained) {
    Settings settings = trained->settings;
    settings.env.workers = 1;
    LoneEnv lone;
    Error err;
    if (lone_env_open(&lone, &settings, &err) == STATUS_DONE) {
        if (!*system) *system = write_system_message(&settings, lone.env, lone.env->instructions);
        add_syntax(object, lone.env, &settings);
        lone_env_close(&lone);
        return;
    }
    log_warning("agent.json will lack the environment's %saction syntax, as it does not start: %s",
                *system ? "" : "system message and ", err.message);
    cJSON_AddNullToObject(object, "action_tags");
    cJSON_AddNullToObject(object, "keeps_tags");
    cJSON_AddNullToObject(object, "stops");
}

void instructions_add(cJSON *object, const Trained *trained, const Recorded *recorded) {
    char *system = recorded->prompts.n && !recorded->has_own_instructions
                       ? find_system_message(&trained->vocabulary, recorded->prompts.items[0])
                       : NULL;
    if (has_default_syntax(trained, system))
        add_syntax(object, &(Env){.syntax = DEFAULT_ACTION_SYNTAX}, &trained->settings);
    else
        ask_environment(object, &system, trained);
    cJSON_AddItemToObject(object, "system",
                          system ? cJSON_CreateString(system) : cJSON_CreateNull());
    free(system);
}
