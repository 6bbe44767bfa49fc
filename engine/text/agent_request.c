#include "engine/text/agent_request.h"

#include "engine/text/action_syntax.h"
#include "engine/text/tool_calls.h"

AgentRequest *agent_request_copy(const AgentRequest *request) {
    AgentRequest *copy = NEW(AgentRequest);
    *copy = (AgentRequest){.conversation = conversation_copy(&request->conversation),
                           .is_raw = request->is_raw,
                           .forced_tool =
                               request->forced_tool ? alloc_string(request->forced_tool) : NULL,
                           .max_tokens = request->max_tokens};
    for (size_t i = 0; i < request->stops.n; i++)
        VEC_PUSH(&copy->stops,
                 request->stops.items[i] ? alloc_string(request->stops.items[i]) : NULL);
    return copy;
}

void agent_request_free(AgentRequest *request) {
    conversation_free(&request->conversation);
    free(request->forced_tool);
    strings_free(&request->stops);
    *request = (AgentRequest){0};
}

cJSON *agent_request_to_json(const AgentRequest *request) {
    cJSON *json = cJSON_CreateObject();
    Conversation copy = conversation_copy(&request->conversation);
    cJSON_AddItemToObject(json, "messages", copy.messages);
    if (copy.tools) cJSON_AddItemToObject(json, "tools", copy.tools);
    if (request->is_raw) cJSON_AddTrueToObject(json, "raw");
    if (request->forced_tool) cJSON_AddStringToObject(json, "forced_tool", request->forced_tool);
    json_fix_number_literals(json);
    return json;
}

bool agent_request_from_json(AgentRequest *request, const cJSON *json, Error *err) {
    const char *forced_tool = json_string(json, "forced_tool", NULL);
    *request = (AgentRequest){.is_raw = json_bool(json, "raw", false),
                              .forced_tool = forced_tool ? alloc_string(forced_tool) : NULL};
    return conversation_read(&request->conversation, json, err);
}

const char *agent_request_instructions(const AgentRequest *request) {
    const cJSON *first = request->conversation.messages->child;
    return message_has_role(first, "system") ? json_string(first, "content", "") : "";
}

const char *agent_request_task(const AgentRequest *request) {
    const cJSON *message = request->conversation.messages->child;
    while (message && !message_has_role(message, "user")) message = message->next;
    return message ? json_string(message, "content", "") : agent_request_instructions(request);
}

static cJSON *find_observation(const Conversation *conversation) {
    cJSON *newest = NULL;
    for (cJSON *message = conversation->messages->child; message; message = message->next)
        if (!message_has_role(message, "assistant")) newest = message;
    return newest;
}

const char *agent_request_observation(const AgentRequest *request) {
    return json_string(find_observation(&request->conversation), "content", "");
}

/* A forced call leaves no room for a thought. */
static char *write_forced_call(const AgentRequest *request, const Chat *chat) {
    if (!request->forced_tool) return alloc_string("");
    AUTO_FREE char *call =
        tool_call_opening(chat, request->conversation.tools, request->forced_tool);
    return text_format("%s%s", chat_opens_thought(chat) ? "\n" THOUGHT_CLOSE "\n\n" : "", call);
}

char *agent_request_begun(const AgentRequest *request, const Chat *chat) {
    AUTO_FREE char *call = write_forced_call(request, chat);
    return text_format("%s%s", !request->is_raw && chat_opens_thought(chat) ? THOUGHT_OPEN : "",
                       call);
}

/* Raw text may hold a chat template of the user's, so its control strings are tokens. */
static bool encode_raw(const char *text, const char *memory, Tokenizer *tokenizer, Ids *ids,
                       Error *err) {
    AUTO_FREE char *preface = text_format("%s%s", memory ? memory : "", memory ? "\n\n" : "");
    return tokenizer_encode_prefaced(tokenizer, ids, preface, text, err);
}

/* The tags of its opening are tokens, and a tool's name is text. */
static bool encode_forced_call(const AgentRequest *request, const Chat *chat, Tokenizer *tokenizer,
                               Ids *ids, Error *err) {
    AUTO_FREE char *call = write_forced_call(request, chat);
    AUTO_FREE bool *marks = NEW_ARRAY(bool, strlen(call));
    memset(marks, true, strcspn(call, "{="));
    return tokenizer_encode_marked(tokenizer, ids, call, marks, err);
}

bool agent_request_encode(const AgentRequest *request, const char *memory, Chat *chat,
                          Tokenizer *tokenizer, Ids *ids, Error *err) {
    if (request->is_raw)
        return encode_raw(agent_request_task(request), memory, tokenizer, ids, err);
    AUTO(conversation_free) Conversation shown = conversation_copy(&request->conversation);
    cJSON *observation = find_observation(&shown);
    if (memory && observation) {
        AUTO_FREE char *content =
            text_format("%s\n\n%s", json_string(observation, "content", ""), memory);
        cJSON_ReplaceItemInObjectCaseSensitive(observation, "content", cJSON_CreateString(content));
    }
    return tool_calls_spell_out(&shown, chat, err) &&
           chat_encode_json(chat, ids, shown.messages, shown.tools, true, err) &&
           encode_forced_call(request, chat, tokenizer, ids, err);
}
