/* result_table.h: a validation's figures as a table on stderr, a row for each kind of task. */
#ifndef RUN_RESULT_TABLE_H
#define RUN_RESULT_TABLE_H
#include "engine/base/json.h"

void result_table_show(const cJSON *metrics, bool has_memory);

#endif
