#include "engine/text/conversation.h"

#include "engine/text/messages.h"

static const cJSON *get_either(const cJSON *object, const char *key, const char *other_key) {
    return json_get(object, key) ? json_get(object, key) : json_get(object, other_key);
}

/* A copy of a value, or of the JSON that it spells if it is a string. */
static bool unquote(cJSON **out, const cJSON *value, const char *name, Error *err) {
    const char *text = cJSON_GetStringValue(value);
    if (!text) {
        *out = cJSON_Duplicate(value, true);
        return true;
    }
    if (!json_parse(out, text, strlen(text), err)) return error_wrap(err, "\"%s\"", name);
    json_keep_number_literals(*out, text);
    return true;
}

/* Tool calls */

/* `given` is OpenAI's call, or only its function. Arguments that are no JSON stay a string, since a
 * model may have written them so. */
static bool add_call(cJSON *message, const cJSON *given, Error *err) {
    const cJSON *function = json_get(given, "function") ? json_get(given, "function") : given;
    if (!*json_string(function, "name", ""))
        return error_set(err, "each of the \"tool_calls\" needs a function's \"name\"");
    if (!json_get(message, "tool_calls")) cJSON_AddArrayToObject(message, "tool_calls");
    cJSON *call = json_add_object(cJSON_GetObjectItem(message, "tool_calls"));
    if (json_string(given, "id", NULL))
        cJSON_AddStringToObject(call, "id", json_string(given, "id", ""));
    cJSON_AddStringToObject(call, "type", "function");
    cJSON *copy = cJSON_AddObjectToObject(call, "function"), *arguments = NULL;
    cJSON_AddStringToObject(copy, "name", json_string(function, "name", ""));
    const cJSON *written = get_either(function, "arguments", "parameters");
    if (!written || (cJSON_IsString(written) && !*written->valuestring))
        arguments = cJSON_CreateObject();
    else if (!unquote(&arguments, written, "arguments", err))
        arguments = cJSON_Duplicate(written, true);
    cJSON_AddItemToObject(copy, "arguments", arguments);
    return true;
}

/* One call or a list, either of which may be a string of JSON. */
static bool add_calls(cJSON *message, const cJSON *given, Error *err) {
    AUTO_JSON cJSON *calls = NULL;
    if (!given) return true;
    if (!unquote(&calls, given, "tool_calls", err)) return false;
    if (!cJSON_IsArray(calls)) return add_call(message, calls, err);
    for (const cJSON *call = calls->child; call; call = call->next)
        if (!add_call(message, call, err)) return false;
    return true;
}

/* Messages */

static const char CALL_ROLE[] = "function_call"; /* its content is the assistant's calls */

static const char *usual_role(const char *role) {
    static const char *const ALIASES[][2] = {
        {"developer", "system"},   {"human", "user"},       {"gpt", "assistant"},
        {"chatgpt", "assistant"},  {"model", "assistant"},  {"function", "tool"},
        {"observation", "tool"},   {"ipython", "tool"},     {"function_response", "tool"},
        {"tool_response", "tool"}, {"tool_call", CALL_ROLE}};
    for (size_t i = 0; i < COUNT_OF(ALIASES); i++)
        if (text_equal(role, ALIASES[i][0])) return ALIASES[i][1];
    return role;
}

static bool join_parts(Text *text, Text *thought, const cJSON *parts, Error *err) {
    for (const cJSON *part = parts->child; part; part = part->next) {
        const char *type = json_string(part, "type", "");
        bool is_thought = text_equal(type, "thinking") || text_starts_with(type, "reasoning");
        const char *piece =
            cJSON_IsString(part)
                ? part->valuestring
                : json_string(part, "text", is_thought ? json_string(part, type, NULL) : NULL);
        if (!piece)
            return error_set(
                err, "\"content\" has a part of type \"%.100s\"; only text is supported", type);
        Text *joined = is_thought ? thought : text;
        text_addf(joined, "%s%s", joined->n ? "\n" : "", piece);
    }
    return true;
}

/* A tool's result may be any JSON. */
static bool add_content(cJSON *message, const cJSON *content, Error *err) {
    bool is_result = message_has_role(message, "tool");
    AUTO_FREE Text text = {0};
    AUTO_FREE Text thought = {0};
    text_add(&text, cJSON_IsString(content) ? content->valuestring : "");
    bool ok = cJSON_IsString(content) ||
              (cJSON_IsArray(content) ? join_parts(&text, &thought, content, err)
               : !content && (json_get(message, "tool_calls") || is_result)
                   ? true
                   : error_set(err, "a message needs a \"content\" string"));
    AUTO_FREE char *printed = !ok && is_result ? json_print(content, false) : NULL;
    cJSON_AddStringToObject(message, "content", printed ? printed : text.items);
    if (thought.n && !json_get(message, "reasoning_content"))
        cJSON_AddStringToObject(message, "reasoning_content", thought.items);
    return ok || printed;
}

/* By the keys of OpenAI, Axolotl and ms-swift. */
static bool read_weight(bool *is_trained, const cJSON *given, Error *err) {
    static const char *const KEYS[] = {"weight", "train", "training", "loss", "loss_scale"};
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        const cJSON *weight = json_get(given, KEYS[i]);
        if (weight && !cJSON_IsBool(weight) && !json_is_integer(weight, 0, 1))
            return error_set(err, "\"%s\" must be 0 or 1", KEYS[i]);
        if (weight && !cJSON_IsTrue(weight) && weight->valuedouble == 0) *is_trained = false;
    }
    return true;
}

static cJSON *add_message(Conversation *conversation, const char *role) {
    cJSON *message = json_add_object(conversation->messages);
    cJSON_AddStringToObject(message, "role", role);
    return message;
}

/* Calls that follow the assistant's words, or each other, are part of one reply. */
static cJSON *continue_reply(Conversation *conversation) {
    if (conversation_ends_in_reply(conversation)) return conversation->messages->child->prev;
    cJSON *message = add_message(conversation, "assistant");
    cJSON_AddStringToObject(message, "content", "");
    return message;
}

static bool read_message(Conversation *conversation, const cJSON *given, bool is_trained,
                         Error *err) {
    static const char *const KEPT[] = {"name", "tool_call_id", MESSAGE_REASONING_KEYS};
    const char *role = usual_role(json_string(given, "role", json_string(given, "from", "")));
    const cJSON *content = get_either(given, "content", "value");
    bool is_call = text_equal(role, CALL_ROLE);
    cJSON *message = is_call ? continue_reply(conversation) : add_message(conversation, role);
    for (size_t i = 0; !is_call && i < COUNT_OF(KEPT); i++) {
        const cJSON *member = json_get(given, KEPT[i]);
        if (member && !cJSON_IsString(member))
            return error_set(err, "\"%s\" must be a string", KEPT[i]);
        if (member && *member->valuestring)
            cJSON_AddStringToObject(message, KEPT[i], member->valuestring);
    }
    bool ok =
        add_calls(message, is_call ? content : get_either(given, "tool_calls", CALL_ROLE), err) &&
        (is_call || add_content(message, content, err)) && message_check(message, err) &&
        read_weight(&is_trained, given, err);
    if (!is_trained) cJSON_AddFalseToObject(message, "weight");
    return ok;
}

static bool read_list(Conversation *conversation, const cJSON *given, bool is_trained, Error *err) {
    AUTO_JSON cJSON *list = NULL;
    if (!unquote(&list, given, given->string, err) ||
        !messages_check_objects(list, given->string, err))
        return false;
    size_t number = 1;
    for (const cJSON *message = list->child; message; message = message->next, number++)
        if (!read_message(conversation, message, is_trained, err))
            return error_wrap(err, "message %zu", number);
    return list->child || error_set(err, "\"%s\" is empty", given->string);
}

static bool add_text(Conversation *conversation, const char *role, const cJSON *text,
                     const char *key, Error *err) {
    if (!text || !cJSON_IsString(text)) return error_set(err, "\"%s\" must be a string", key);
    cJSON_AddStringToObject(add_message(conversation, role), "content", text->valuestring);
    return true;
}

/* Forms */

static const cJSON *find_list(const cJSON *record) {
    return json_get(record, "messages") ? json_get(record, "messages")
                                        : get_either(record, "conversations", "conversation");
}

static const cJSON *find_completion(const cJSON *record) {
    return get_either(record, "completion", "response");
}

static bool read_alpaca(Conversation *conversation, const cJSON *record, Error *err) {
    const cJSON *pair = NULL, *history = json_get(record, "history");
    cJSON_ArrayForEach (pair, history)
        if (!add_text(conversation, "user", pair->child, "history", err) ||
            !add_text(conversation, "assistant", pair->child->next, "history", err))
            return false;
    const char *instruction = json_string(record, "instruction", NULL);
    const cJSON *given = get_either(record, "input", "context");
    const char *input = given ? cJSON_GetStringValue(given) : "";
    if (!instruction || !input)
        return error_set(err, "\"instruction\" and \"input\" must be strings");
    AUTO_FREE char *question =
        text_format("%s%s%s", instruction, *instruction && *input ? "\n" : "", input);
    cJSON_AddStringToObject(add_message(conversation, "user"), "content", question);
    return add_text(conversation, "assistant", get_either(record, "output", "response"), "output",
                    err);
}

static bool read_prompt_and_completion(Conversation *conversation, const cJSON *record,
                                       Error *err) {
    const cJSON *prompt = json_get(record, "prompt"), *completion = find_completion(record);
    return (cJSON_IsArray(prompt) ? read_list(conversation, prompt, false, err)
                                  : add_text(conversation, "user", prompt, "prompt", err)) &&
           (!conversation_ends_in_reply(conversation) ||
            error_set(err,
                      "\"prompt\" ends with the assistant's words: move them to the completion")) &&
           (cJSON_IsArray(completion)
                ? read_list(conversation, completion, true, err)
                : add_text(conversation, "assistant", completion, "completion", err));
}

/* ShareGPT's tools, and OpenAI's former "functions", are bare functions. */
static bool read_tools(Conversation *conversation, const cJSON *record, Error *err) {
    const cJSON *given = get_either(record, "tools", "functions");
    AUTO_JSON cJSON *tools = NULL;
    if (!given || (cJSON_IsString(given) && !*given->valuestring)) return true;
    if (!unquote(&tools, given, given->string, err) ||
        !messages_check_objects(tools, given->string, err))
        return false;
    bool are_bare = !json_get(record, "tools") || json_get(record, "conversations");
    if (tools->child) conversation->tools = cJSON_CreateArray();
    while (tools->child) {
        cJSON *tool = cJSON_DetachItemFromArray(tools, 0);
        if (are_bare && !json_get(tool, "function")) {
            cJSON *wrapper = json_add_object(conversation->tools);
            cJSON_AddStringToObject(wrapper, "type", "function");
            cJSON_AddItemToObject(wrapper, "function", tool);
        } else {
            cJSON_AddItemToArray(conversation->tools, tool);
        }
    }
    return true;
}

/* One that stands beside the messages counts unless they begin with their own. */
static void add_system(Conversation *conversation, const cJSON *record) {
    const char *system = json_string(record, "system", json_string(record, "system_prompt", ""));
    if (!*system || message_has_role(conversation->messages->child, "system")) return;
    cJSON_InsertItemInArray(conversation->messages, 0, message_create("system", system));
}

/* Preference data has replies that are not to be learnt. Beside a list or an instruction, a label
 * of 0 may name a class. */
static bool check_not_preference(const Conversation *conversation, const cJSON *record,
                                 Error *err) {
    bool is_completion = !find_list(record) && !json_get(record, "instruction");
    if (!json_bool(record, "label", true) ||
        (is_completion && json_number(record, "label", 1) == 0))
        return error_set(err,
                         "\"label\" is false: remove the completions that are not to be learnt");
    return !json_get(record, "chosen") || conversation_ends_in_reply(conversation) ||
           error_set(err, "it is a preference pair: make \"chosen\" the chat's last message");
}

bool conversation_is_in(const cJSON *record) {
    return find_list(record) || json_get(record, "instruction") ||
           (json_get(record, "prompt") && find_completion(record));
}

bool conversation_read(Conversation *conversation, const cJSON *record, Error *err) {
    *conversation = (Conversation){.messages = cJSON_CreateArray()};
    if (!conversation_is_in(record))
        return error_set(err, "expected a chat, with " CONVERSATION_FORMS);
    bool ok = find_list(record) ? read_list(conversation, find_list(record), true, err)
              : json_get(record, "instruction")
                  ? read_alpaca(conversation, record, err)
                  : read_prompt_and_completion(conversation, record, err);
    if (ok) add_system(conversation, record);
    return ok && check_not_preference(conversation, record, err) &&
           read_tools(conversation, record, err);
}

Conversation conversation_copy(const Conversation *conversation) {
    return (Conversation){cJSON_Duplicate(conversation->messages, true),
                          cJSON_Duplicate(conversation->tools, true)};
}

cJSON *conversation_system(Conversation *conversation) {
    if (!message_has_role(conversation->messages->child, "system"))
        cJSON_InsertItemInArray(conversation->messages, 0, message_create("system", ""));
    return conversation->messages->child;
}

bool conversation_ends_in_reply(const Conversation *conversation) {
    const cJSON *first = conversation->messages->child;
    return first && message_has_role(first->prev, "assistant");
}

const cJSON *tools_find(const cJSON *tools, const char *name) {
    const cJSON *tool = NULL;
    cJSON_ArrayForEach (tool, tools)
        if (text_equal(json_string(json_get(tool, "function"), "name", ""), name)) return tool;
    return NULL;
}

void conversation_free(Conversation *conversation) {
    cJSON_Delete(conversation->messages);
    cJSON_Delete(conversation->tools);
    *conversation = (Conversation){0};
}

bool message_is_trained(const cJSON *message) {
    return message_has_role(message, "assistant") && json_bool(message, "weight", true);
}
