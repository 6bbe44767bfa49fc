/* api_answer.h: reads a lesson out of whatever a chat endpoint sent back. */
#ifndef SKILLBANK_REFLECTORS_API_ANSWER_H
#define SKILLBANK_REFLECTORS_API_ANSWER_H
#include "engine/base/http.h"
#include "skillbank/reflectors/reflector.h"

/* Sets the lesson's `spent`, and either its turn and advice or its `failure`. None of its texts
 * holds `key`. */
void api_answer_read(Lesson *lesson, const HttpReply *reply, const char *key);

#endif
