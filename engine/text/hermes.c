#include "engine/text/hermes.h"

#include "engine/text/messages.h"
#include "engine/text/tool_calls.h"

#define SPACES " \t\r\n"

/* Whether the content is nothing but results in tags. */
static bool split_results(Strings *results, const char *content) {
    for (const char *at = content; *(at += strspn(at, SPACES));) {
        const char *end =
            text_starts_with(at, TOOL_RESPONSE_OPEN) ? strstr(at, TOOL_RESPONSE_CLOSE) : NULL;
        if (!end) return false;
        at += strlen(TOOL_RESPONSE_OPEN);
        VEC_PUSH(results, text_trim(at, (size_t)(end - at)));
        at = end + strlen(TOOL_RESPONSE_CLOSE);
    }
    return results->n > 0;
}

static bool lists_tools(const Conversation *conversation) {
    const cJSON *first = conversation->messages->child, *tool = NULL;
    const char *listed = strstr(json_string(first, "content", ""), "<tools>");
    if (!listed || !message_has_role(first, "system")) return false;
    cJSON_ArrayForEach (tool, conversation->tools)
        if (!strstr(listed, json_string(json_get(tool, "function"), "name", ""))) return false;
    return true;
}

void hermes_unwrap(Conversation *conversation) {
    if (lists_tools(conversation)) {
        cJSON_Delete(conversation->tools);
        conversation->tools = NULL;
    }
    AUTO_JSON cJSON *given = conversation->messages;
    conversation->messages = cJSON_CreateArray();
    for (const cJSON *message = given->child; message; message = message->next) {
        AUTO(strings_free) Strings results = {0};
        bool is_wrapped = message_has_role(message, "tool") &&
                          split_results(&results, json_string(message, "content", ""));
        if (!is_wrapped)
            cJSON_AddItemToArray(conversation->messages, cJSON_Duplicate(message, true));
        for (size_t i = 0; is_wrapped && i < results.n; i++)
            cJSON_AddItemToArray(conversation->messages, message_create("tool", results.items[i]));
    }
}
