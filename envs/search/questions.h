/* questions.h: the question files in env.data, and which make up each split. A file's name is its
 * path in that folder without .jsonl or .jsonl.gz, and a task's id is "FILE'S NAME:QUESTION'S ID".
 * A file is read when it is first needed. */
#ifndef ENVS_SEARCH_QUESTIONS_H
#define ENVS_SEARCH_QUESTIONS_H
#include "envs/envs.h"

/* The path of NAME.jsonl or NAME.jsonl.gz in a folder, for the caller to free; or NULL. */
char *data_file_find(const char *folder, const char *name, Error *err);

typedef struct {
    char *id, *text;
    Strings golden_answers;
    const char *dataset;
} Question;

typedef struct {
    const EnvOptions *options; /* borrowed */
    char *folder;
    VEC(struct QuestionFile *) files;
} Questions;

/* Checks the folder, and that the splits hold no file twice, in one or in both, under whatever
 * names. The caller frees `questions`, also after a failure. */
bool questions_open(Questions *questions, const EnvOptions *options, Error *err);
bool questions_list(Questions *questions, Strings *task_ids, Split split, Error *err);
/* Borrowed until questions_free. NULL, with an error, if there is no such task. */
const Question *questions_find(Questions *questions, const char *task_id, Error *err);
void questions_free(Questions *questions);

#endif
