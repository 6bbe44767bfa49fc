/* conversation.h: a chat as data sets and clients write it, brought into the one form that chat
 * templates read: OpenAI's, with each content a string and each call's arguments an object. */
#ifndef TEXT_CONVERSATION_H
#define TEXT_CONVERSATION_H
#include "engine/base/json.h"

/* Owns both. All zeros is empty. */
typedef struct {
    cJSON *messages;
    cJSON *tools; /* NULL if there are none */
} Conversation;

#define CONVERSATION_FORMS                                                                         \
    "\"messages\", \"conversations\", \"instruction\" and \"output\", or \"prompt\" and "          \
    "\"completion\""

/* Whether the record is in the OpenAI, ShareGPT, Alpaca or prompt-completion form. */
bool conversation_is_in(const cJSON *record);
/* Reads such a record. The caller frees the conversation, also after a failure. */
bool conversation_read(Conversation *conversation, const cJSON *record, Error *err);
Conversation conversation_copy(const Conversation *conversation);
void conversation_free(Conversation *conversation);

/* Its system message. An empty one is put first if it has none. */
cJSON *conversation_system(Conversation *conversation);
/* Whether its last message is the assistant's. */
bool conversation_ends_in_reply(const Conversation *conversation);

/* The tool whose function has that name, or NULL. `tools` may be NULL. */
const cJSON *tools_find(const cJSON *tools, const char *name);

/* Whether one of its messages is the assistant's, and not marked as context only. */
bool message_is_trained(const cJSON *message);

#endif
