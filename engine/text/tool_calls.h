/* tool_calls.h: tools for a model whose chat template has no place for them. They are written into
 * the messages, in the <tool_call> convention of Hermes and Qwen. */
#ifndef TEXT_TOOL_CALLS_H
#define TEXT_TOOL_CALLS_H
#include "engine/text/chat.h"
#include "engine/text/conversation.h"

/* Moves the tools into the system message, and calls and their results into contents, as far as the
 * chat's template would drop them. */
bool tool_calls_spell_out(Conversation *conversation, const Chat *chat, Error *err);

#endif
