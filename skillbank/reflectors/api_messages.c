#include "skillbank/reflectors/api_messages.h"

#include <ctype.h>

#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/base/secret.h"
#include "skillbank/reflectors/reflector.h"
#include "skillbank/transcript.h"

/* The request */

/* The members of the JSON object that prompts/api.jinja asks for. */
#define API_TURN_MEMBER "wrong_turn"
static const char *api_skill_member(PoolKind kind) {
    return kind == POOL_TASK ? "task_skill" : "step_skill";
}

static cJSON *schema_of(const char *type) {
    cJSON *schema = cJSON_CreateObject();
    cJSON_AddStringToObject(schema, "type", type);
    return schema;
}

/* OpenAI's strict mode wants every member required, and no others allowed. */
static cJSON *schema_of_object(const char *const names[3], cJSON *const members[3]) {
    cJSON *schema = schema_of("object"),
          *properties = cJSON_AddObjectToObject(schema, "properties");
    for (int i = 0; i < 3; i++) cJSON_AddItemToObject(properties, names[i], members[i]);
    cJSON_AddItemToObject(schema, "required", cJSON_CreateStringArray(names, 3));
    cJSON_AddFalseToObject(schema, "additionalProperties");
    return schema;
}

static cJSON *schema_of_skill(void) {
    return schema_of_object(
        (const char *[]){"title", "principle", "when_to_apply"},
        (cJSON *[]){schema_of("string"), schema_of("string"), schema_of("string")});
}

static void add_response_format(cJSON *request) {
    cJSON *format = cJSON_AddObjectToObject(request, "response_format");
    cJSON_AddStringToObject(format, "type", "json_schema");
    cJSON *named = cJSON_AddObjectToObject(format, "json_schema");
    cJSON_AddStringToObject(named, "name", "lesson");
    cJSON_AddTrueToObject(named, "strict");
    const char *names[] = {API_TURN_MEMBER, api_skill_member(POOL_STEP),
                           api_skill_member(POOL_TASK)};
    cJSON *members[] = {schema_of("integer"), schema_of_skill(), schema_of_skill()};
    cJSON_AddItemToObject(named, "schema", schema_of_object(names, members));
}

/* Reasoning models refuse `temperature` and `max_tokens`, and some chat templates a system message.
 */
char *api_question_write(const char *prompt, const ApiOptions *options) {
    AUTO_JSON cJSON *request = cJSON_CreateObject();
    cJSON_AddStringToObject(request, "model", options->model);
    cJSON *message = json_add_object(cJSON_AddArrayToObject(request, "messages"));
    cJSON_AddStringToObject(message, "role", "user");
    cJSON_AddStringToObject(message, "content", prompt);
    if (options->max_tokens)
        cJSON_AddNumberToObject(request, "max_completion_tokens", options->max_tokens);
    if (options->schema) add_response_format(request);
    return json_print(request, false);
}

/* The reply */

enum {
    MAX_QUOTED_CHARACTERS = 300,
    MAX_OBJECTS_TRIED = 100, /* each may be parsed to the end of the reply */
    MAX_COUNT = 1000000000,
};

static char *clean(const char *words, const char *key, size_t max_characters) {
    AUTO_FREE char *hidden = secret_hide(words, key);
    return excerpt_normalise(hidden, max_characters);
}

static bool fail_quoting(Error *err, const char *words, const char *key) {
    AUTO_FREE char *quoted = clean(words, key, MAX_QUOTED_CHARACTERS);
    error_write(err, "%s", *quoted ? quoted : "(no text)");
    return false;
}

/* OpenAI's is {"error": {"message"}}. Others have it in a list, or less deep. */
static const char *find_complaint(const cJSON *body, const char *fallback) {
    if (body && cJSON_IsArray(body)) body = body->child;
    const char *shallow = json_string(body, "error", json_string(body, "message", fallback));
    return json_string(json_get(body, "error"), "message", shallow);
}

/* Each is a string in the message's `member`, or in the `in_part` of each part of its content. */
static char *join_parts(const cJSON *message, const char *member, const char *in_part) {
    Text text = {0};
    text_add(&text, json_string(message, member, ""));
    const cJSON *parts = json_get(message, "content"), *part = NULL;
    cJSON_ArrayForEach (part, parts) text_add(&text, json_string(part, in_part, ""));
    return text_take(&text);
}

/* Thinking may hold drafts. A chat template may have opened it already, and a limit cut it off. */
static const char *skip_thinking(const char *content) {
    const char *close = strstr(content, "</think>");
    if (close) return close + strlen("</think>");
    return text_starts_with(content + strspn(content, " \t\r\n"), "<think>") ? "" : content;
}

static bool is_reflection(const cJSON *object) {
    return cJSON_GetObjectItemCaseSensitive(object, api_skill_member(POOL_TASK)) ||
           cJSON_GetObjectItemCaseSensitive(object, api_skill_member(POOL_STEP));
}

/* The last JSON object in `text` that has a skill's member, or NULL. */
static cJSON *find_reflection(const char *text) {
    const char *end_of_text = text + strlen(text);
    cJSON *found = NULL;
    int n_tried = 0;
    for (const char *at = text; n_tried < MAX_OBJECTS_TRIED && (at = strchr(at, '{'));) {
        const char *start = at++, *end = NULL;
        if (at[strspn(at, " \t\r\n")] != '"') continue;
        n_tried++;
        cJSON *object =
            cJSON_ParseWithLengthOpts(start, (size_t)(end_of_text - start), &end, false);
        if (is_reflection(object)) {
            cJSON_Delete(found);
            found = object;
            at = end;
        } else {
            cJSON_Delete(object);
        }
    }
    return found;
}

static bool read_skill_text(SkillText *skill_text, const cJSON *object, PoolKind kind,
                            const char *key, Error *err) {
    const cJSON *skill = json_get(object, api_skill_member(kind));
    if (!skill) return true;
    *skill_text = (SkillText){
        clean(json_string(skill, "title", ""), key, MAX_TITLE_CHARACTERS),
        clean(json_string(skill, "principle", ""), key, MAX_PRINCIPLE_CHARACTERS),
        clean(json_string(skill, "when_to_apply", ""), key, MAX_WHEN_CHARACTERS),
    };
    return (*skill_text->title && *skill_text->principle) ||
           error_set(err, "the reply's %s is not an object with a title and a principle in words",
                     api_skill_member(kind));
}

/* From 0, or -1. Models also write the number as a string. */
static int read_turn(const cJSON *object) {
    const cJSON *turn = json_get(object, API_TURN_MEMBER);
    if (json_is_integer(turn, 1, MAX_COUNT)) return turn->valueint - 1;
    char *end = NULL;
    long number = strtol(json_string(object, API_TURN_MEMBER, ""), &end, 10);
    return !*end && number >= 1 && number <= MAX_COUNT ? (int)number - 1 : -1;
}

static bool read_choice(Reflection *reflection, const cJSON *choice, const char *key, Error *err) {
    const cJSON *message = json_get(choice, "message");
    const char *finish = json_string(choice, "finish_reason", "");
    AUTO_FREE char *content = join_parts(message, "content", "text");
    AUTO_FREE char *refusal = join_parts(message, "refusal", "refusal");
    AUTO_JSON cJSON *object = find_reflection(skip_thinking(content));
    bool ok = false;
    if (object) {
        reflection->wrong_turn = read_turn(object);
        ok = read_skill_text(&reflection->skills[POOL_TASK], object, POOL_TASK, key, err) &&
             read_skill_text(&reflection->skills[POOL_STEP], object, POOL_STEP, key, err);
    } else if (*refusal) {
        fail_quoting(err, refusal, key);
        error_prepend(err, "the model refused");
    } else if (text_starts_with(finish, "content_filter") || text_equal(finish, "refusal")) {
        fail_quoting(err, finish, key);
        error_prepend(err, "the server withheld the reply");
    } else if (text_equal(finish, "length")) {
        error_write(err, "the reply was cut off by api.max_tokens or the server's own limit");
    } else if (!*content) {
        error_write(err, "the reply has no text");
    } else {
        fail_quoting(err, content, key); /* perhaps a refusal in plain words */
        log_warning("the reflector replied: %s", err->message);
        error_write(err, "the reply holds no JSON object with a skill; api.schema=true may help");
    }
    return ok;
}

static size_t read_token_count(const cJSON *body, const char *name) {
    const cJSON *count = json_get(json_get(body, "usage"), name);
    return json_is_integer(count, 0, MAX_COUNT) ? (size_t)count->valuedouble : 0;
}

static bool read_body(Reflection *reflection, const HttpReply *reply, const char *key, Error *err) {
    AUTO_FREE char *text = text_repair(reply->body, reply->n_bytes);
    AUTO_JSON cJSON *body = cJSON_Parse(text);
    reflection->usage.n_prompt_tokens = read_token_count(body, "prompt_tokens");
    reflection->usage.n_completion_tokens = read_token_count(body, "completion_tokens");
    const cJSON *choices = json_get(body, "choices");
    bool is_success = reply->status / 100 == 2, ok = false;
    if (is_success && choices && cJSON_IsArray(choices) && choices->child) {
        ok = read_choice(reflection, choices->child, key, err);
    } else {
        fail_quoting(err, find_complaint(body, text), key);
        error_prepend(err, "status %d%s", reply->status,
                      is_success ? ", but not a chat completion" : "");
    }
    return ok;
}

void api_answer_read(Reflection *reflection, const HttpReply *reply, const char *key) {
    reflection->usage.n_tries = (size_t)reply->n_tries;
    Error err;
    if (reply->error ? fail_quoting(&err, reply->error, key)
                     : read_body(reflection, reply, key, &err))
        return;
    for (PoolKind kind = 0; kind < N_POOLS; kind++) skill_text_free(&reflection->skills[kind]);
    reflection->failure = alloc_string(err.message);
    reflection->usage.n_failures = 1;
}

/* The character that a needless escape of JSON's stands for, or else 0. `at` is after the
 * backslash. */
static char read_escape(const char *at, size_t *n_bytes) {
    *n_bytes = 1;
    if (*at == '/') return '/';
    if (!text_starts_with(at, "u00") || !isxdigit((unsigned char)at[3]) ||
        !isxdigit((unsigned char)at[4]))
        return 0;
    *n_bytes = strlen("u0000");
    long character = strtol((char[]){at[3], at[4], '\0'}, NULL, 16);
    bool needs_escape = !isgraph((int)character) || character == '"' || character == '\\';
    return (char)(needs_escape ? 0 : character);
}

/* The model's JSON is a string in the server's, so an escape may have several backslashes. */
static char *undo_escapes(const char *string) {
    Text text = {0};
    for (const char *at = string; *at;) {
        size_t n_backslashes = strspn(at, "\\"), n_bytes = 0;
        char character = '\0';
        if (n_backslashes) character = read_escape(at + n_backslashes, &n_bytes);
        size_t n_read = character ? n_backslashes + n_bytes : MAX(n_backslashes, 1);
        text_add_bytes(&text, character ? &character : at, character ? 1 : n_read);
        at += n_read;
    }
    return text_take(&text);
}

void api_answer_record(cJSON *call, const HttpReply *reply, const char *key) {
    if (reply->error) return;
    AUTO_FREE char *body = text_repair(reply->body, reply->n_bytes);
    AUTO_FREE char *plain = undo_escapes(body), *plain_hidden = secret_hide(plain, key);
    AUTO_FREE char *hidden =
        secret_hide(text_equal(plain, plain_hidden) ? body : plain_hidden, key);
    cJSON_AddNumberToObject(call, "status", reply->status);
    cJSON_AddStringToObject(call, "reply", hidden);
}
