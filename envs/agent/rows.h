/* rows.h: tasks that are the rows of the data files in env.data. A task's id is SPLIT/INDEX. */
#ifndef ENVS_AGENT_ROWS_H
#define ENVS_AGENT_ROWS_H
#include "envs/envs.h"

/* Set the first two. A split is read when it is first needed. */
typedef struct {
    const EnvOptions *options;                   /* borrowed */
    bool (*check)(const cJSON *row, Error *err); /* may be NULL */
    Strings lines[SPLIT_VALIDATION + 1];
    Strings columns; /* the names of the members of those rows */
} Rows;

/* As Env.list_tasks. */
bool rows_list(Rows *rows, Strings *task_ids, Split split, Error *err);
/* A task's row as a line of JSON, borrowed; or NULL, with an error. */
const char *rows_find(Rows *rows, const char *task_id, Error *err);
void rows_free(Rows *rows);

#endif
