/* api_messages.h: the chat request in which the api reflector asks for skills, and the reading of
 * whatever comes back. */
#ifndef SKILLBANK_REFLECTORS_API_MESSAGES_H
#define SKILLBANK_REFLECTORS_API_MESSAGES_H
#include "engine/base/http.h"
#include "skillbank/reflectors/reflector.h"

/* The request's body, for the caller to free. */
char *api_question_write(const char *prompt, const ApiOptions *options);

/* Sets the reflection's `usage`, and either its turn and skills or its `failure`. None of its texts
 * holds `key`. */
void api_answer_read(Reflection *reflection, const HttpReply *reply, const char *key);
/* Adds the "status" and the body, as "reply", to the object `call`, if a whole reply came. That
 * holds `key` neither as it is nor in JSON's escapes. */
void api_answer_record(cJSON *call, const HttpReply *reply, const char *key);

#endif
