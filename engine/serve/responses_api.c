#include "engine/serve/responses_api.h"

#include "engine/text/messages.h"

/* Requests */

static bool add_item(cJSON *messages, const cJSON *item, Error *err) {
    const char *type = json_string(item, "type", "message");
    if (text_equal(type, "reasoning")) return true;
    cJSON *message = json_add_object(messages);
    if (text_equal(type, "message")) {
        json_copy_member(message, "role", item, "role");
        json_copy_member(message, "content", item, "content");
    } else if (text_equal(type, "function_call")) {
        cJSON_AddStringToObject(message, "role", "function_call");
        cJSON *call = cJSON_AddObjectToObject(message, "content");
        json_copy_member(call, "id", item, "call_id");
        json_copy_member(call, "name", item, "name");
        json_copy_member(call, "arguments", item, "arguments");
    } else if (text_equal(type, "function_call_output")) {
        cJSON_AddStringToObject(message, "role", "tool");
        json_copy_member(message, "tool_call_id", item, "call_id");
        json_copy_member(message, "content", item, "output");
    } else {
        return error_set(err, "\"input\" has an item of type \"%.100s\", which is not supported",
                         type);
    }
    return true;
}

static bool rewrite_tools(cJSON *body, Error *err) {
    AUTO_JSON cJSON *given = cJSON_DetachItemFromObjectCaseSensitive(body, "tools");
    cJSON *tools = cJSON_AddArrayToObject(body, "tools");
    const cJSON *tool = NULL;
    cJSON_ArrayForEach (tool, given) {
        if (!text_equal(json_string(tool, "type", ""), "function"))
            return error_set(err, "of \"tools\", only the type \"function\" is supported");
        cJSON *wrapper = json_add_object(tools);
        cJSON_AddStringToObject(wrapper, "type", "function");
        cJSON *function = cJSON_AddObjectToObject(wrapper, "function");
        json_copy_member(function, "name", tool, "name");
        json_copy_member(function, "description", tool, "description");
        json_copy_member(function, "parameters", tool, "parameters");
    }
    return true;
}

bool responses_rewrite_request(cJSON *body, Error *err) {
    const cJSON *input = json_get(body, "input");
    if (json_get(body, "previous_response_id") || json_get(body, "conversation"))
        return error_set(err,
                         "no response is stored here: send the whole conversation as \"input\"");
    if (!input || !(cJSON_IsString(input) || cJSON_IsArray(input)) || json_get(body, "messages") ||
        json_get(body, "n"))
        return error_set(err,
                         "\"input\" must be a string or a list, with no \"messages\" or \"n\"");
    cJSON *messages = cJSON_AddArrayToObject(body, "messages");
    if (*json_string(body, "instructions", ""))
        cJSON_AddItemToArray(messages,
                             message_create("system", json_string(body, "instructions", "")));
    if (cJSON_IsString(input))
        cJSON_AddItemToArray(messages, message_create("user", input->valuestring));
    for (const cJSON *item = input->child; item; item = item->next)
        if (!add_item(messages, item, err)) return false;
    json_copy_member(body, "max_tokens", body, "max_output_tokens");
    json_copy_member(body, "response_format", json_get(body, "text"), "format");
    return rewrite_tools(body, err);
}

/* Responses */

static cJSON *add_output(cJSON *response, const char *type) {
    cJSON *output = cJSON_GetObjectItem(response, "output");
    AUTO_FREE char *id =
        text_format("%s-%d", json_string(response, "id", ""), cJSON_GetArraySize(output));
    cJSON *item = json_add_object(output);
    cJSON_AddStringToObject(item, "type", type);
    cJSON_AddStringToObject(item, "id", id);
    cJSON_AddStringToObject(item, "status", "completed");
    return item;
}

static cJSON *add_part(cJSON *item, const char *type, const char *text) {
    cJSON *part = json_add_object(cJSON_AddArrayToObject(item, "content"));
    cJSON_AddStringToObject(part, "type", type);
    cJSON_AddStringToObject(part, "text", text);
    return part;
}

static void add_outputs(cJSON *response, const cJSON *message) {
    cJSON_AddArrayToObject(response, "output");
    if (*message_reasoning(message)) {
        cJSON *item = add_output(response, "reasoning");
        cJSON_AddArrayToObject(item, "summary");
        add_part(item, "reasoning_text", message_reasoning(message));
    }
    if (json_get(message, "content")) {
        cJSON *item = add_output(response, "message");
        cJSON_AddStringToObject(item, "role", "assistant");
        cJSON_AddArrayToObject(add_part(item, "output_text", json_string(message, "content", "")),
                               "annotations");
    }
    const cJSON *call = NULL, *calls = json_get(message, "tool_calls");
    cJSON_ArrayForEach (call, calls) {
        cJSON *item = add_output(response, "function_call");
        json_copy_member(item, "call_id", call, "id");
        json_copy_member(item, "name", json_get(call, "function"), "name");
        json_copy_member(item, "arguments", json_get(call, "function"), "arguments");
    }
}

static void add_usage(cJSON *response, const cJSON *counts) {
    cJSON *usage = cJSON_AddObjectToObject(response, "usage");
    json_copy_member(usage, "input_tokens", counts, "prompt_tokens");
    json_copy_member(usage, "output_tokens", counts, "completion_tokens");
    json_copy_member(usage, "total_tokens", counts, "total_tokens");
}

cJSON *responses_from_completion(const cJSON *completion) {
    const cJSON *choice = json_get(completion, "choices")->child;
    bool is_cut_off = text_equal(json_string(choice, "finish_reason", ""), "length");
    cJSON *response = cJSON_CreateObject();
    json_copy_member(response, "id", completion, "id");
    cJSON_AddStringToObject(response, "object", "response");
    json_copy_member(response, "created_at", completion, "created");
    json_copy_member(response, "model", completion, "model");
    cJSON_AddStringToObject(response, "status", is_cut_off ? "incomplete" : "completed");
    if (is_cut_off)
        cJSON_AddStringToObject(cJSON_AddObjectToObject(response, "incomplete_details"), "reason",
                                "max_output_tokens");
    cJSON_AddTrueToObject(response, "parallel_tool_calls");
    cJSON_AddStringToObject(response, "tool_choice", "auto");
    cJSON_AddArrayToObject(response, "tools");
    add_outputs(response, json_get(choice, "message"));
    add_usage(response, json_get(completion, "usage"));
    return response;
}

/* Events */

/* Takes the value. `item` may be NULL. */
static void add_event(cJSON *events, const char *type, int index, const cJSON *item,
                      const char *key, cJSON *value) {
    int number = cJSON_GetArraySize(events);
    cJSON *event = json_add_object(events);
    AUTO_FREE char *name = text_format("response.%s", type);
    cJSON_AddStringToObject(event, "type", name);
    cJSON_AddNumberToObject(event, "sequence_number", number);
    cJSON_AddItemToObject(event, key, value);
    if (!item) return;
    cJSON_AddNumberToObject(event, "output_index", index);
    cJSON_AddNumberToObject(event, "content_index", 0);
    cJSON_AddArrayToObject(event, "logprobs");
    json_copy_member(event, "item_id", item, "id");
}

/* A copy in which a list or a string is yet to be filled. */
static cJSON *copy_emptied(const cJSON *json, const char *key) {
    cJSON *copy = cJSON_Duplicate(json, true);
    cJSON_ReplaceItemInObjectCaseSensitive(
        copy, key, json_string(json, key, NULL) ? cJSON_CreateString("") : cJSON_CreateArray());
    return copy;
}

static void add_item_events(cJSON *events, int index, const cJSON *item) {
    const char *arguments = json_string(item, "arguments", NULL);
    add_event(events, "output_item.added", index, item, "item",
              copy_emptied(item, arguments ? "arguments" : "content"));
    if (arguments) {
        add_event(events, "function_call_arguments.delta", index, item, "delta",
                  cJSON_CreateString(arguments));
        add_event(events, "function_call_arguments.done", index, item, "arguments",
                  cJSON_CreateString(arguments));
    } else if (json_get(item, "role")) {
        const cJSON *part = json_get(item, "content")->child;
        const char *text = json_string(part, "text", "");
        add_event(events, "content_part.added", index, item, "part", copy_emptied(part, "text"));
        add_event(events, "output_text.delta", index, item, "delta", cJSON_CreateString(text));
        add_event(events, "output_text.done", index, item, "text", cJSON_CreateString(text));
        add_event(events, "content_part.done", index, item, "part", cJSON_Duplicate(part, true));
    }
    add_event(events, "output_item.done", index, item, "item", cJSON_Duplicate(item, true));
}

void responses_add_events(Text *text, const cJSON *response) {
    AUTO_JSON cJSON *events = cJSON_CreateArray();
    cJSON *begun = copy_emptied(response, "output");
    cJSON_ReplaceItemInObjectCaseSensitive(begun, "status", cJSON_CreateString("in_progress"));
    add_event(events, "created", 0, NULL, "response", begun);
    int index = 0;
    for (const cJSON *item = json_get(response, "output")->child; item; item = item->next)
        add_item_events(events, index++, item);
    add_event(events, json_string(response, "status", ""), 0, NULL, "response",
              cJSON_Duplicate(response, true));
    for (const cJSON *event = events->child; event; event = event->next) {
        AUTO_FREE char *data = json_print(event, false);
        text_addf(text, "event: %s\ndata: %s\n\n", json_string(event, "type", ""), data);
    }
}
