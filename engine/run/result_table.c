#include "engine/run/result_table.h"

#include <math.h>

#include "engine/base/log.h"

#define TASKS_KEY "val/tasks"

enum { CELL_WIDTH = 28 };

typedef struct {
    const char *figure, *title;
    double scale;
    bool needs_memory;
    const char *unless; /* a figure that makes the column needless, or NULL */
} Column;

static const Column COLUMNS[] = {{"success", "success, %", 100, false, NULL},
                                 {"success_no_memory", "without memory", 100, true, NULL},
                                 {"reward", "reward", 1, false, "val/success"},
                                 {"reward_no_memory", "without memory", 1, true, "val/success"},
                                 {"score", "score", 1, false, NULL},
                                 {"score_no_memory", "without memory", 1, true, NULL}};

/* `suffix` is empty or "/KIND". */
static double look_up(const cJSON *metrics, const Column *column, const char *bound,
                      const char *suffix) {
    char *key = text_format("val/%s%s%s", column->figure, bound, suffix);
    double value = column->scale * json_number(metrics, key, NAN);
    free(key);
    return value;
}

static bool is_shown(const cJSON *metrics, const Column *column, bool has_memory) {
    if (column->unless && json_get(metrics, column->unless)) return false;
    return (has_memory || !column->needs_memory) && !isnan(look_up(metrics, column, "", ""));
}

static void add_cell(Text *table, const cJSON *metrics, const Column *column, const char *suffix) {
    double value = look_up(metrics, column, "", suffix),
           low = look_up(metrics, column, "_low", suffix);
    int n_decimals = column->unless ? 3 : 1; /* a reward may be on any scale */
    Text cell = {0};
    isnan(value) ? text_add(&cell, "-") : text_addf(&cell, "%.*f", n_decimals, value);
    if (!isnan(low))
        text_addf(&cell, " (%.*f to %.*f)", n_decimals, low, n_decimals,
                  look_up(metrics, column, "_high", suffix));
    text_addf(table, " %*s", CELL_WIDTH - 1, cell.items);
    VEC_FREE(&cell);
}

static void add_row(Text *table, const cJSON *metrics, const cJSON *tasks, bool has_memory) {
    const char *suffix = tasks->string + strlen(TASKS_KEY);
    text_addf(table, "\n%-16s %5d", *suffix ? suffix + 1 : "all", tasks->valueint);
    for (const Column *column = COLUMNS; column < COLUMNS + COUNT_OF(COLUMNS); column++)
        if (is_shown(metrics, column, has_memory)) add_cell(table, metrics, column, suffix);
}

void result_table_show(const cJSON *metrics, bool has_memory) {
    Text table = {0};
    text_addf(&table, "%-16s %5s", "kind", "tasks");
    for (const Column *column = COLUMNS; column < COLUMNS + COUNT_OF(COLUMNS); column++)
        if (is_shown(metrics, column, has_memory))
            text_addf(&table, "%*s", CELL_WIDTH, column->title);
    for (const cJSON *figure = metrics->child; figure; figure = figure->next)
        if (text_starts_with(figure->string, TASKS_KEY "/"))
            add_row(&table, metrics, figure, has_memory);
    add_row(&table, metrics, json_get(metrics, TASKS_KEY), has_memory);
    log_info("%s\nIntervals are 95%%.", table.items);
    VEC_FREE(&table);
}
