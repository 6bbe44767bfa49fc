#include "skillbank/reflectors/reflector.h"

#define ROWS_OF ApiOptions
const ConfigRow API_ROWS[] = {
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
                "Requests in flight at once, on each rank."),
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
    NESTED_ROWS(api, API_ROWS),
    {0},
};
#undef ROWS_OF

/* The groups keep a few long transcripts, in steps that reflect on little, from ending a run. */
enum { MAX_FAILED_STEPS = 3, MAX_EMPTY_GROUPS = 10 };

void api_usage_to_json(cJSON *object, const ApiUsage *usage) {
    cJSON_AddNumberToObject(object, "api/requests", (double)usage->n_tries);
    cJSON_AddNumberToObject(object, "api/failures", (double)usage->n_failures);
    cJSON_AddNumberToObject(object, "api/unserved", (double)usage->n_unserved);
    cJSON_AddNumberToObject(object, "api/prompt_tokens", (double)usage->n_prompt_tokens);
    cJSON_AddNumberToObject(object, "api/completion_tokens", (double)usage->n_completion_tokens);
}

void api_usage_add(ApiUsage *total, const cJSON *object) {
    total->n_tries += (size_t)json_number(object, "api/requests", 0);
    total->n_failures += (size_t)json_number(object, "api/failures", 0);
    total->n_unserved += (size_t)json_number(object, "api/unserved", 0);
    total->n_prompt_tokens += (size_t)json_number(object, "api/prompt_tokens", 0);
    total->n_completion_tokens += (size_t)json_number(object, "api/completion_tokens", 0);
}

bool api_health_check(ApiHealth *watch, const ApiUsage *step, size_t n_groups, size_t n_skills,
                      const char *failure, Error *err) {
    if (n_skills) *watch = (ApiHealth){0};
    if (n_skills || !n_groups) return true;
    static const char RESUMING[] = "The same command carries on after the last whole step";
    if (!failure) failure = "the replies held no skill";
    /* A busy server gets some steps in which to come back. No more than that, since 429 is also how
     * one says that the credit has run out. */
    watch->n_unserved_steps = step->n_unserved == n_groups ? watch->n_unserved_steps + 1 : 0;
    if (watch->n_unserved_steps >= MAX_FAILED_STEPS)
        return error_set(err,
                         "the api reflector cannot use api.url: %s\nIt served no request in %d "
                         "steps: check your key and quota, lower api.concurrency, or raise "
                         "api.retries or api.timeout_s. %s",
                         failure, MAX_FAILED_STEPS, RESUMING);
    watch->n_empty_groups += n_groups;
    return ++watch->n_empty_steps < MAX_FAILED_STEPS || watch->n_empty_groups < MAX_EMPTY_GROUPS ||
           error_set(err,
                     "the api reflector got no skill for the last %zu groups, in %d steps: %s\n"
                     "Check api.url, api.model, api.max_tokens and api.schema. %s",
                     watch->n_empty_groups, watch->n_empty_steps, failure, RESUMING);
}

bool reflector_check(const ReflectorOptions *options, Error *err) {
    return options->kind != REFLECTOR_API || api_check(&options->api, err);
}

Reflector *reflector_create(const ReflectorOptions *options, ModelClient *client) {
    if (options->kind == REFLECTOR_API) return api_reflector_create(&options->api);
    if (options->kind == REFLECTOR_SELF) return self_reflector_create(options, client);
    return contrast_reflector_create();
}

enum { LEAST_TASK_CHARACTERS = 200 };

void reflector_add_line(Text *text, const char *label, const char *string, size_t n_characters) {
    text_add(text, label);
    excerpt_add(text, string, n_characters);
    text_add(text, "\n");
}

void reflector_add_task(Text *text, const RolloutPair *pair, TranscriptDetail detail) {
    reflector_add_line(text, "Task: ", pair->task, MAX(detail.n_characters, LEAST_TASK_CHARACTERS));
}

void reflector_add_rollouts(Text *text, const RolloutPair *pair, TranscriptDetail detail) {
    reflector_add_task(text, pair, detail);
    text_add(text, pair->failure.out_of_turns ? "Failure (out of turns):\n" : "Failure:\n");
    transcript_write(text, &pair->failure, detail);
    if (pair->success.actions.n == 0) return;
    text_add(text, "Success:\n");
    transcript_write(text, &pair->success, detail);
}
