/* api_question.h: the chat request in which the api reflector asks for a lesson. */
#ifndef SKILLBANK_REFLECTORS_API_QUESTION_H
#define SKILLBANK_REFLECTORS_API_QUESTION_H
#include "skillbank/reflectors/reflector.h"

/* The members of the JSON object that it asks for. */
#define API_TURN_MEMBER "wrong_turn"
static inline const char *api_skill_member(PoolKind kind) {
    return kind == POOL_TASK ? "task_skill" : "step_skill";
}

/* The body, for the caller to free. */
char *api_question_write(const Evidence *evidence, const ApiOptions *options);
/* The same about a made-up episode of one turn. */
char *api_question_write_trial(const ApiOptions *options);

#endif
