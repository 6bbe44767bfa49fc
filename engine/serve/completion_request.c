#include "engine/serve/completion_request.h"

#include <math.h>

#include "engine/serve/responses_api.h"

enum { MAX_STOPS = 64, MAX_STOP_BYTES = 1024, MAX_TOP_LOGPROBS = 20 };

/* In each reader, a missing member leaves the default in *out. */

static bool read_number(double *out, const cJSON *json, const char *key, double max, Error *err) {
    *out = json_number(json, key, json_get(json, key) ? NAN : *out);
    return (*out >= 0 && *out <= max) ||
           error_set(err, "\"%s\" must be a number from 0 to %g", key, max);
}

static bool read_integer(int *out, const cJSON *json, const char *key, int min, int max,
                         Error *err) {
    const cJSON *member = json_get(json, key);
    if (member && !json_is_integer(member, min, max))
        return error_set(err, "\"%s\" must be a whole number from %d to %d", key, min, max);
    if (member) *out = member->valueint;
    return true;
}

static bool read_flag(bool *out, const cJSON *json, const char *key, Error *err) {
    const cJSON *member = json_get(json, key);
    *out = json_bool(json, key, *out);
    return !member || cJSON_IsBool(member) || error_set(err, "\"%s\" must be true or false", key);
}

static bool read_seed(CompletionRequest *request, const cJSON *json, Error *err) {
    const cJSON *seed = json_get(json, "seed");
    if (!seed) return true;
    if (!json_is_integer(seed, -0x1p63, 0x1p63))
        return error_set(err, "\"seed\" must be a whole number of 64 bits");
    request->has_seed = true;
    request->seed = strpbrk(seed->valuestring, ".eE") ? (int64_t)fmod(seed->valuedouble, 0x1p63)
                                                      : strtoll(seed->valuestring, NULL, 10);
    return true;
}

static bool read_stops(Strings *stops, const cJSON *given, Error *err) {
    bool is_list = cJSON_IsArray(given);
    for (const cJSON *stop = is_list ? given->child : given; stop;
         stop = is_list ? stop->next : NULL) {
        if (!cJSON_IsString(stop) || strlen(stop->valuestring) > MAX_STOP_BYTES ||
            stops->n == MAX_STOPS)
            return error_set(
                err, "\"stop\" must be a string or a list of up to %d, of at most %d bytes each",
                MAX_STOPS, MAX_STOP_BYTES);
        if (*stop->valuestring) strings_add(stops, stop->valuestring);
    }
    if (stops->n) VEC_PUSH(stops, NULL);
    return true;
}

static bool read_tool_choice(AgentRequest *asked, const cJSON *choice, Error *err) {
    const cJSON *tools = asked->conversation.tools;
    if (tools_find(tools, ""))
        return error_set(err, "each of the \"tools\" must be a \"function\" with a \"name\"");
    const char *word = !choice ? "auto" : cJSON_IsString(choice) ? choice->valuestring : "";
    const char *name =
        json_string(json_get(choice, "function"), "name", json_string(choice, "name", ""));
    if (text_equal(word, "none")) {
        cJSON_Delete(asked->conversation.tools);
        asked->conversation.tools = NULL;
    } else if ((tools && text_equal(word, "required")) || tools_find(tools, name)) {
        asked->forced_tool = alloc_string(name);
    } else if (!text_equal(word, "auto")) {
        return error_set(err,
                         "\"tool_choice\" must be none, auto, required or one of the \"tools\"");
    }
    return true;
}

/* The format is asked for in words. Decoding is not held to it. */
static bool read_format(Conversation *conversation, const cJSON *format, Error *err) {
    const char *type = json_string(format, "type", format ? "" : "text");
    if (text_equal(type, "text")) return true;
    if (!text_equal(type, "json_object") && !text_equal(type, "json_schema"))
        return error_set(
            err, "the type of \"response_format\" must be text, json_object or json_schema");
    const cJSON *described = json_get(format, "json_schema");
    const cJSON *schema = json_get(described ? described : format, "schema");
    AUTO_FREE char *printed = schema ? json_print(schema, false) : alloc_string("");
    cJSON *system = conversation_system(conversation);
    const char *own = json_string(system, "content", "");
    AUTO_FREE char *content =
        text_format("%s%sAnswer with one JSON object%s%s", own, *own ? "\n\n" : "",
                    schema ? " of this schema: " : ".", printed);
    cJSON_ReplaceItemInObjectCaseSensitive(system, "content", cJSON_CreateString(content));
    return true;
}

static const char *find_unsupported(const cJSON *json) {
    static const struct {
        const char *key;
        double neutral;
    } KEYS[] = {{"frequency_penalty", 0},  {"presence_penalty", 0},
                {"repetition_penalty", 1}, {"min_p", 0},
                {"logit_bias", 0},         {"functions", 0}};
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        const cJSON *value = json_get(json, KEYS[i].key);
        if (value &&
            (value->child || json_number(json, KEYS[i].key, KEYS[i].neutral) != KEYS[i].neutral))
            return KEYS[i].key;
    }
    return NULL;
}

static bool read_chat(CompletionRequest *request, const cJSON *json, Error *err) {
    AgentRequest *asked = &request->asked;
    if (!cJSON_IsArray(json_get(json, "messages")))
        return error_set(err, "\"messages\" must be a list");
    request->model = alloc_string(json_string(json, "model", ""));
    request->unsupported = find_unsupported(json);
    const cJSON *thinking = json_get(json_get(json, "chat_template_kwargs"), "enable_thinking");
    request->wants_thought = cJSON_IsTrue(thinking);
    request->wants_no_thought = cJSON_IsFalse(thinking);
    return conversation_read(&asked->conversation, json, err) &&
           read_tool_choice(asked, json_get(json, "tool_choice"), err) &&
           read_format(&asked->conversation, json_get(json, "response_format"), err) &&
           read_stops(&asked->stops, json_get(json, "stop"), err) &&
           read_integer(&asked->max_tokens, json, "max_tokens", 1, INT32_MAX, err) &&
           read_integer(&asked->max_tokens, json, "max_completion_tokens", 1, INT32_MAX, err) &&
           read_integer(&request->n_choices, json, "n", 1, MAX_CHOICES, err) &&
           read_number(&request->temperature, json, "temperature", 100, err) &&
           read_number(&request->top_p, json, "top_p", 1, err) &&
           read_integer(&request->top_k, json, "top_k", -1, INT32_MAX, err) &&
           read_seed(request, json, err) && read_flag(&request->streams, json, "stream", err) &&
           read_flag(&request->streams_usage, json_get(json, "stream_options"), "include_usage",
                     err) &&
           read_flag(&request->wants_logprobs, json, "logprobs", err) &&
           read_integer(&request->n_top_logprobs, json, "top_logprobs", 0, MAX_TOP_LOGPROBS, err);
}

bool completion_request_parse(CompletionRequest *request, OpenAiApi api, const Text *body,
                              Error *err) {
    *request = (CompletionRequest){.api = api, .n_choices = 1, .temperature = 1, .top_p = 1};
    AUTO_JSON cJSON *json = NULL;
    if (!json_parse(&json, body->items, body->n, err)) return error_wrap(err, "the body");
    if (!cJSON_IsObject(json)) return error_set(err, "the body must be a JSON object");
    json_keep_number_literals(json, body->items);
    return (api == API_CHAT || responses_rewrite_request(json, err)) &&
           read_chat(request, json, err);
}

void completion_request_free(CompletionRequest *request) {
    agent_request_free(&request->asked);
    free(request->model);
}
