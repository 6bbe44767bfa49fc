/* hermes.h: chats in which Hermes's tags already do what a chat template would. */
#ifndef TEXT_HERMES_H
#define TEXT_HERMES_H
#include "engine/text/conversation.h"

/* Takes out what the template would write a second time: the <tool_response> tags around results,
 * each of which becomes a message, and the tools if the system message lists them. */
void hermes_unwrap(Conversation *conversation);

#endif
