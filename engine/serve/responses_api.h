/* responses_api.h: OpenAI's Responses API, which its Agents SDK uses by default, as a translation
 * to and from chat completions. Nothing is stored, so each request brings its whole conversation.
 */
#ifndef SERVE_RESPONSES_API_H
#define SERVE_RESPONSES_API_H
#include "engine/base/json.h"

/* Gives the body the members that a chat completion's would have. */
bool responses_rewrite_request(cJSON *body, Error *err);
/* The response that says what a whole chat completion does, for the caller to delete. */
cJSON *responses_from_completion(const cJSON *completion);
/* Appends the server-sent events that build it up. */
void responses_add_events(Text *text, const cJSON *response);

#endif
