/* tool_calls.h: tools for a model whose chat template has no place for them. They are written into
 * the messages, in the <tool_call> convention of Hermes and Qwen. */
#ifndef TEXT_TOOL_CALLS_H
#define TEXT_TOOL_CALLS_H
#include "engine/text/chat.h"
#include "engine/text/conversation.h"

#define TOOL_CALL_OPEN "<tool_call>"
#define TOOL_CALL_CLOSE "</tool_call>"
#define TOOL_RESPONSE_OPEN "<tool_response>"
#define TOOL_RESPONSE_CLOSE "</tool_response>"
#define FUNCTION_OPEN "<function="

/* Moves the tools into the system message, and calls and their results into contents, as far as the
 * chat's template would drop them. */
bool tool_calls_spell_out(Conversation *conversation, const Chat *chat, Error *err);

/* How the model begins a call to that tool, or to any if `name` is empty. The caller frees it. */
char *tool_call_opening(const Chat *chat, const cJSON *tools, const char *name);

#endif
