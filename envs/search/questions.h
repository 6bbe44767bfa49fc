/* questions.h: the question files in env.data, and which make up each split. A file's name is its
 * path in that folder without .jsonl or .jsonl.gz, and a task's id is "FILE'S NAME:QUESTION'S ID".
 * A file is read when it is first needed. */
#ifndef ENVS_SEARCH_QUESTIONS_H
#define ENVS_SEARCH_QUESTIONS_H
#include "envs/envs.h"

/* Refuses a file that the splits hold twice, in one or in both, under whatever names. */
bool splits_check(const EnvOptions *options, Error *err);

/* The path of NAME.jsonl or NAME.jsonl.gz in a folder, for the caller to free; or NULL. */
char *data_file_find(const char *folder, const char *name, Error *err);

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
