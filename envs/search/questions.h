/* questions.h: the questions in env.data, by task id, which is "FILE'S NAME:QUESTION'S ID". A file
 * is read when it is first needed. */
#ifndef ENVS_SEARCH_QUESTIONS_H
#define ENVS_SEARCH_QUESTIONS_H
#include "envs/envs.h"

typedef struct {
    char *id, *text;
    Strings golden_answers;
    const char *dataset;
} Question;

/* Borrows `options`; the rest starts as zeros. */
typedef struct {
    const EnvOptions *options;
    VEC(struct QuestionFile *) files;
} Questions;

bool questions_list(Questions *questions, Strings *task_ids, Split split, Error *err);
/* Borrowed until questions_free. NULL, with an error, if there is no such task. */
const Question *questions_find(Questions *questions, const char *task_id, Error *err);
void questions_free(Questions *questions);

#endif
