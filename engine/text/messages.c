#include "engine/text/messages.h"

#include "engine/text/slice.h"

static const char *const ROLE_NAMES[N_ROLES] = {[ROLE_SYSTEM] = "system",
                                                [ROLE_USER] = "user",
                                                [ROLE_ASSISTANT] = "assistant",
                                                [ROLE_TOOL] = "tool"};

bool messages_check_objects(const cJSON *list, const char *name, Error *err) {
    bool ok = !list || cJSON_IsArray(list);
    for (const cJSON *item = list ? list->child : NULL; ok && item; item = item->next)
        ok = cJSON_IsObject(item);
    return ok || error_set(err, "\"%s\" must be a list of objects", name);
}

static bool check_list(const cJSON *list, Error *err) {
    if (!list || !cJSON_IsArray(list)) return error_set(err, "\"messages\" must be a list");
    return list->child || error_set(err, "\"messages\" is empty");
}

static bool has_tool_calls(const cJSON *json) {
    return cJSON_GetArraySize(json_get(json, "tool_calls")) > 0;
}

/* Templates drop an unknown role, or content that is not a string, without a word. The content is
 * NULL if the message has only tool calls. */
static bool read_message(Message *message, const cJSON *json, Error *err) {
    if (!messages_check_objects(json_get(json, "tool_calls"), "tool_calls", err)) return false;
    const char *role = json_string(json, "role", "");
    *message = (Message){.content = json_string(json, "content", NULL)};
    if (!message->content && (json_get(json, "content") || !has_tool_calls(json)))
        return error_set(err, "a message needs a \"content\" string");
    for (message->role = 0; message->role < N_ROLES; message->role++)
        if (text_equal(role, ROLE_NAMES[message->role])) return true;
    return error_set(
        err, "a message's \"role\" must be system, user, assistant or tool, not \"%.100s\"", role);
}

bool message_check(const cJSON *json, Error *err) { return read_message(&(Message){0}, json, err); }

bool message_has_role(const cJSON *json, const char *role) {
    return text_equal(json_string(json, "role", ""), role);
}

cJSON *message_create(const char *role, const char *content) {
    cJSON *message = cJSON_CreateObject();
    cJSON_AddStringToObject(message, "role", role);
    cJSON_AddStringToObject(message, "content", content);
    return message;
}

static const char *const REASONING_NAMES[] = {MESSAGE_REASONING_KEYS};

const char *message_reasoning(const cJSON *json) {
    const char *reasoning = "";
    for (size_t i = 0; i < COUNT_OF(REASONING_NAMES) && !*reasoning; i++)
        reasoning = json_string(json, REASONING_NAMES[i], "");
    return reasoning;
}

static cJSON *add_message(cJSON *out, Role role) {
    cJSON *message = cJSON_CreateObject();
    cJSON_AddItemToArray(out, message);
    cJSON_AddItemToObjectCS(message, "role", cJSON_CreateRaw(ROLE_NAMES[role]));
    return message;
}

bool messages_for_template(cJSON *out, const Message *messages, size_t n_messages, Error *err) {
    if (n_messages == 0) return error_set(err, "a conversation needs at least one message");
    for (size_t i = 0; i < n_messages; i++) {
        if (!utf8_check(messages[i].content, err)) return error_wrap(err, "message %zu", i + 1);
        cJSON_AddItemToObjectCS(add_message(out, messages[i].role), "content",
                                cJSON_CreateStringReference(messages[i].content));
    }
    return true;
}

static void alias_reasoning(cJSON *message) {
    cJSON *reasoning = NULL;
    for (size_t i = 0; i < COUNT_OF(REASONING_NAMES) && !reasoning; i++)
        reasoning = cJSON_GetObjectItemCaseSensitive(message, REASONING_NAMES[i]);
    for (size_t i = 0; i < 2 && reasoning; i++)
        if (!json_get(message, REASONING_NAMES[i]))
            cJSON_AddItemReferenceToObject(message, REASONING_NAMES[i], reasoning);
}

bool messages_json_for_template(cJSON *out, const cJSON *list, Error *err) {
    if (!check_list(list, err)) return false;
    size_t number = 1;
    for (const cJSON *json = list->child; json; json = json->next, number++) {
        Message plain;
        if (!read_message(&plain, json, err)) return error_wrap(err, "message %zu", number);
        cJSON *message = add_message(out, plain.role);
        for (cJSON *member = json->child; member; member = member->next)
            if (!cJSON_IsNull(member) && !text_equal(member->string, "role"))
                cJSON_AddItemReferenceToObject(message, member->string, member);
        alias_reasoning(message);
    }
    return true;
}
