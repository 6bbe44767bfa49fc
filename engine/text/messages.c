#include "engine/text/messages.h"

static bool parse_message(Message *message, const cJSON *json, Error *err) {
    const char *role = json_string(json, "role", "");
    *message = (Message){.content = json_string(json, "content", NULL)};
    if (!message->content) return error_set(err, "a message needs a \"content\" string");
    for (int i = 0; i < N_ROLES; i++) {
        message->role = (Role)i;
        if (text_equal(role, ROLE_NAMES[i])) return true;
    }
    return error_set(err, "a message's \"role\" must be system, user or assistant, not \"%.100s\"",
                     role);
}

bool messages_from_json(Messages *messages, const cJSON *list, Error *err) {
    if (!cJSON_IsArray(list)) return error_set(err, "\"messages\" must be a list");
    if (!list->child) return error_set(err, "\"messages\" is empty");
    for (const cJSON *item = list->child; item; item = item->next) {
        Message message;
        if (!parse_message(&message, item, err)) return false;
        VEC_PUSH(messages, message);
    }
    return true;
}
