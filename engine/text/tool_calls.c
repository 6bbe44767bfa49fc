#include "engine/text/tool_calls.h"

#include "engine/text/jinja/jinja.h"

static const char SYSTEM_WITH_TOOLS[] =
    "{{ content ~ '\\n\\n' if content }}You can call these functions:\n"
    "{% for tool in tools %}{{ (tool.function or tool) | tojson }}\n{% endfor %}"
    "To call one, write:\n<tool_call>\n{\"name\": NAME, \"arguments\": {...}}\n</tool_call>";

static const char REPLY_WITH_CALLS[] =
    "{{ content }}{% for call in tool_calls %}{{ '\\n' if content or not loop.first }}"
    "<tool_call>\n{{ call.function | tojson }}\n</tool_call>{% endfor %}";

static void set_string(cJSON *message, const char *key, const char *value) {
    cJSON_ReplaceItemInObjectCaseSensitive(message, key, cJSON_CreateString(value));
}

/* The template reads the message's members, of which `consumed` then goes. */
static bool rewrite_content(cJSON *message, const char *source, const char *consumed, Error *err) {
    JinjaTemplate *template = NULL;
    JinjaOutput out = {0};
    bool ok = jinja_parse(&template, source, err) && jinja_render(template, &out, message, err);
    if (ok) set_string(message, "content", out.text.items);
    cJSON_DeleteItemFromObjectCaseSensitive(message, consumed);
    jinja_output_free(&out);
    jinja_destroy(template);
    return ok;
}

static bool spell_out_tools(Conversation *conversation, Error *err) {
    cJSON_AddItemToObject(conversation_system(conversation), "tools", conversation->tools);
    conversation->tools = NULL;
    return rewrite_content(conversation->messages->child, SYSTEM_WITH_TOOLS, "tools", err);
}

/* This result and those that follow it become one message of the user's. */
static void spell_out_results(cJSON *messages, cJSON *first) {
    AUTO_FREE Text text = {0};
    for (cJSON *result = first; message_has_role(result, "tool"); result = first->next) {
        text_addf(&text, "%s" TOOL_RESPONSE_OPEN "\n%s\n" TOOL_RESPONSE_CLOSE, text.n ? "\n" : "",
                  json_string(result, "content", ""));
        if (result != first) cJSON_Delete(cJSON_DetachItemViaPointer(messages, result));
    }
    set_string(first, "role", "user");
    set_string(first, "content", text.items);
}

bool tool_calls_spell_out(Conversation *conversation, const Chat *chat, Error *err) {
    if (conversation->tools && !chat_reads(chat, conversation->tools, "tools") &&
        !spell_out_tools(conversation, err))
        return false;
    if (chat_reads(chat, conversation->tools, "tool_calls")) return true;
    for (cJSON *message = conversation->messages->child; message; message = message->next) {
        if (message_has_role(message, "tool")) spell_out_results(conversation->messages, message);
        if (json_get(message, "tool_calls") &&
            !rewrite_content(message, REPLY_WITH_CALLS, "tool_calls", err))
            return false;
    }
    return true;
}

char *tool_call_opening(const Chat *chat, const cJSON *tools, const char *name) {
    if (chat_reads(chat, tools, FUNCTION_OPEN))
        return text_format(TOOL_CALL_OPEN "\n" FUNCTION_OPEN "%s%s", name, *name ? ">\n" : "");
    bool is_bare =
        chat_reads(chat, tools, "tool_calls") && !chat_reads(chat, tools, TOOL_CALL_OPEN);
    return text_format("%s{\"name\": \"%s%s", is_bare ? "" : TOOL_CALL_OPEN "\n", name,
                       !*name    ? ""
                       : is_bare ? "\", \"parameters\":"
                                 : "\", \"arguments\":");
}
