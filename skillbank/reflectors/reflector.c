#include "skillbank/reflectors/reflector.h"

#include "skillbank/reflectors/prompt_template.h"

#define ROWS_OF ApiOptions
static const ConfigRow API_ROWS[] = {
    STRING_ROW(url, "api.url", "", 0,
               "The api reflector's OpenAI-compatible endpoint, such as "
               "https://api.openai.com/v1."),
    STRING_ROW(model, "api.model", "", KEY_TRAINING, "The model to ask it for."),
    STRING_ROW(key_env, "api.key_env", "OPENAI_API_KEY", 0,
               "The environment variable that holds the key. Empty sends no key."),
    INTEGER_ROW(max_tokens, "api.max_tokens", 0, 0, 1000000, KEY_TRAINING,
                "The most tokens in a reply. 0 leaves it to the server."),
    FLAG_ROW(schema, "api.schema", false, KEY_TRAINING,
             "Have the server hold replies to a JSON schema. Small models need it; not every"
             " server can."),
    INTEGER_ROW(concurrency, "api.concurrency", 10, 1, 1024, 0,
                "Concurrent requests, on each rank."),
    NUMBER_ROW(timeout_s, "api.timeout_s", 120, 0.01, 86400, 0,
               "Seconds that one try of a request may take."),
    INTEGER_ROW(retries, "api.retries", 3, 0, 100, 0,
                "Further tries after a failure, a time-out or status 429."),
    {0},
};
#undef ROWS_OF

const char *const REFLECTOR_NAMES[] = {
    [REFLECTOR_CONTRAST] = "contrast", [REFLECTOR_SELF] = "self", [REFLECTOR_API] = "api", NULL};

#define ROWS_OF ReflectorOptions
const ConfigRow REFLECTOR_ROWS[] = {
    CHOICE_ROW(kind, "skills.reflector", REFLECTOR_CONTRAST, REFLECTOR_NAMES, KEY_TRAINING,
               "What writes new skills: a template, the loaded model, or the endpoint in "
               "api.url."),
    INTEGER_ROW(max_tokens, "skills.reflect_tokens", 48, 4, 10000, KEY_TRAINING,
                "For the self reflector: the most tokens in a skill's principle."),
    PATH_ROW(prompt, "skills.reflect_prompt", "", KEY_TRAINING,
             "For the self and api reflectors: a Jinja template in place of the prompt that "
             "`twinroll skills prompt` prints."),
    NESTED_ROWS(api, API_ROWS),
    {0},
};

void skill_text_free(SkillText *text) {
    free(text->title);
    free(text->principle);
    free(text->when_to_apply);
    *text = (SkillText){0};
}

void reflection_free(Reflection *reflection) {
    for (PoolKind kind = 0; kind < N_POOLS; kind++) skill_text_free(&reflection->skills[kind]);
    free(reflection->failure);
    cJSON_Delete(reflection->calls);
}

cJSON *reflection_add_call(Reflection *reflection, const char *prompt) {
    if (!reflection->calls) reflection->calls = cJSON_CreateArray();
    cJSON *call = json_add_object(reflection->calls);
    cJSON_AddStringToObject(call, "prompt", prompt);
    return call;
}

bool reflector_check(const ReflectorOptions *options, Error *err) {
    if (!prompt_template_builtin(options->kind))
        return !*options->prompt || error_set(err,
                                              "skills.reflect_prompt is set, but the %s reflector "
                                              "has no prompt: set skills.reflector to self or api",
                                              REFLECTOR_NAMES[options->kind]);
    AUTO(prompt_template_close) PromptTemplate template = prompt_template_open(options);
    if (!template.tree) *err = template.failure;
    return template.tree && (options->kind != REFLECTOR_API || api_check(&options->api, err));
}

Reflector *reflector_create(const ReflectorOptions *options, ModelClient *client) {
    if (options->kind == REFLECTOR_API) return api_reflector_create(options);
    if (options->kind == REFLECTOR_SELF) return self_reflector_create(options, client);
    return contrast_reflector_create();
}
