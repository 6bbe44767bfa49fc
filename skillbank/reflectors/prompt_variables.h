/* prompt_variables.h: what a reflector's prompt may show of a RolloutPair. docs/reflectors.md lists
 * the variables. Each text is on one line, so that it cannot pose as a part of the prompt. */
#ifndef SKILLBANK_REFLECTORS_PROMPT_VARIABLES_H
#define SKILLBANK_REFLECTORS_PROMPT_VARIABLES_H
#include "skillbank/reflectors/reflector.h"

/* The self reflector's. The api reflector asks only the first. */
typedef enum {
    QUESTION_REVIEW,
    QUESTION_TASK_LABELS,
    QUESTION_STEP, /* for this and the next, the failure is shown up to its wrong turn */
    QUESTION_STEP_LABELS,
    N_QUESTIONS
} QuestionKind;

/* Borrows all. */
typedef struct {
    const RolloutPair *pair;
    QuestionKind kind;
    int wrong_turn;     /* from 0, for the questions that have one */
    const char *advice; /* the principle to be labelled, or NULL */
} Question;

/* For the caller to delete. */
cJSON *prompt_variables(const Question *question, TranscriptDetail detail);

#endif
