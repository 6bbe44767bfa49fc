/* messages.h: a conversation from its usual JSON form, a list of {"role", "content"}. */
#ifndef TEXT_MESSAGES_H
#define TEXT_MESSAGES_H
#include "engine/base/json.h"
#include "engine/text/chat.h"

typedef VEC(Message) Messages;

/* Appends at least one message, whose content is borrowed from `list`. */
bool messages_from_json(Messages *messages, const cJSON *list, Error *err);

#endif
