/* reply.h: an assistant's message as the tokens that the model would generate for it: its thought,
 * its words and its tool calls, as the chat template writes them after the generation prompt. */
#ifndef TEXT_REPLY_H
#define TEXT_REPLY_H
#include "engine/text/chat.h"
#include "engine/text/conversation.h"

/* Appends the prompt and the reply, with its end of turn, of one of the conversation's messages.
 * Refuses a thought for which the prompt leaves no room. */
bool reply_encode(Chat *chat, Tokenizer *tokenizer, Ids *prompt, Ids *reply,
                  const Conversation *conversation, const cJSON *message, Error *err);

#endif
