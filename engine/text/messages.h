/* messages.h: a conversation, as plain role-and-content messages or in the JSON form that chat
 * templates read, which can also hold tool calls, tools' replies and reasoning. */
#ifndef TEXT_MESSAGES_H
#define TEXT_MESSAGES_H
#include "engine/base/json.h"

typedef enum { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL, N_ROLES } Role;

typedef struct {
    Role role;
    const char *content;
} Message;

/* Templates know reasoning by the first two of these names, and messages by all three. */
#define MESSAGE_REASONING_KEYS "reasoning_content", "thinking", "reasoning"

cJSON *message_create(const char *role, const char *content);
bool message_has_role(const cJSON *json, const char *role);
bool message_check(const cJSON *json, Error *err);
/* Empty if it has none. */
const char *message_reasoning(const cJSON *json);

/* Both check the messages and append them to the array `out`, as apply_chat_template would hand
 * them to a template. `out` borrows from them. Roles count as the template's own text, since some
 * templates build a control token from one. */
bool messages_for_template(cJSON *out, const Message *messages, size_t n_messages, Error *err);
bool messages_json_for_template(cJSON *out, const cJSON *list, Error *err);

/* Accepts a list of objects, or NULL. `name` is for the error. */
bool messages_check_objects(const cJSON *list, const char *name, Error *err);

#endif
