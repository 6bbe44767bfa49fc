#include "envs/agent/rows.h"

#include "engine/base/files.h"
#include "engine/base/records.h"

enum { MAX_COLUMNS = 256 };

static const char *name_split(const Rows *rows, Split split) {
    const char *given =
        split == SPLIT_TRAIN ? rows->options->train_split : rows->options->val_split;
    return *given ? given : split == SPLIT_TRAIN ? "train" : "validation";
}

typedef struct {
    Rows *rows;
    Strings *lines;
} SplitReader;

static bool add_row(void *user, const cJSON *json, size_t number, Error *err) {
    (void)number;
    const SplitReader *reader = user;
    if (reader->rows->check && !reader->rows->check(json, err)) return false;
    for (const cJSON *member = json->child; cJSON_IsObject(json) && member; member = member->next)
        if (reader->rows->columns.n < MAX_COLUMNS)
            strings_intern(&reader->rows->columns, member->string);
    AUTO_JSON cJSON *row = cJSON_Duplicate(json, true);
    json_fix_number_literals(row);
    VEC_PUSH(reader->lines, json_print(row, false));
    return true;
}

static bool read_split(Rows *rows, Split split, Error *err) {
    const char *folder = rows->options->data, *name = name_split(rows, split);
    Strings *lines = &rows->lines[split];
    if (lines->n) return true;
    if (!*folder)
        return error_set(
            err, "env.name=%s needs env.data, a folder with train.jsonl and validation.jsonl",
            rows->options->name);
    AUTO(strings_free) Strings paths = {0};
    bool ok = records_list_files(&paths, folder, name, err);
    for (size_t i = 0; ok && i < paths.n; i++)
        ok = records_read(paths.items[i], add_row, &(SplitReader){rows, lines}, err);
    if (ok && !lines->n)
        ok = error_set(err, "%s has no tasks in a file such as %s.jsonl; %s names another%s",
                       folder, name, split == SPLIT_TRAIN ? "env.train_split" : "env.val_split",
                       split == SPLIT_TRAIN ? "" : ", and eval.every=0 trains without");
    if (!ok) strings_free(lines);
    return ok || error_wrap(err, "env.data");
}

bool rows_list(Rows *rows, Strings *task_ids, Split split, Error *err) {
    if (!read_split(rows, split, err)) return false;
    for (size_t i = 0; i < rows->lines[split].n; i++)
        VEC_PUSH(task_ids, text_format("%s/%zu", name_split(rows, split), i));
    return true;
}

const char *rows_find(Rows *rows, const char *task_id, Error *err) {
    const char *slash = strrchr(task_id, '/');
    for (Split split = SPLIT_TRAIN; slash && split <= SPLIT_VALIDATION; split++) {
        size_t index = strtoull(slash + 1, NULL, 10);
        AUTO_FREE char *id = text_format("%s/%zu", name_split(rows, split), index);
        if (!text_equal(id, task_id)) continue;
        if (!read_split(rows, split, err)) return NULL;
        if (index < rows->lines[split].n) return rows->lines[split].items[index];
    }
    error_write(err, "unknown task \"%s\": an id is SPLIT/INDEX, such as %s/0", task_id,
                name_split(rows, SPLIT_TRAIN));
    return NULL;
}

void rows_free(Rows *rows) {
    for (size_t i = 0; i < COUNT_OF(rows->lines); i++) strings_free(&rows->lines[i]);
    strings_free(&rows->columns);
}
