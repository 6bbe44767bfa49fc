#include "tools/twinroll/report/curves.h"

#include <math.h>

#include "engine/base/string_map.h"
#include "engine/run/run_folder.h"

typedef struct {
    cJSON *steps, *values; /* borrowed from the list of curves */
} Column;

typedef struct {
    cJSON *curves;
    Ids *skill_steps;
    VEC(Column) columns;
    StringMap by_key;
} Reader;

static Column find_or_add_column(Reader *reader, const char *key) {
    int64_t index = string_map_get(&reader->by_key, key, strlen(key));
    if (index >= 0) return reader->columns.items[index];
    cJSON *curve = cJSON_CreateObject();
    cJSON_AddItemToArray(reader->curves, curve);
    cJSON_AddStringToObject(curve, "key", key);
    Column column = {.steps = cJSON_AddArrayToObject(curve, "steps")};
    column.values = cJSON_AddArrayToObject(curve, "values");
    string_map_put(&reader->by_key, key, strlen(key), (int64_t)reader->columns.n);
    VEC_PUSH(&reader->columns, column);
    return column;
}

static void add_step(void *user, const cJSON *metrics, const char *line, size_t n_bytes) {
    (void)line, (void)n_bytes;
    Reader *reader = user;
    const cJSON *step = json_get(metrics, "step"), *metric = NULL;
    if (!json_is_integer(step, 0, INT32_MAX)) return;
    if (json_get(metrics, "train/success_skill") || json_get(metrics, "train/reward_skill"))
        VEC_PUSH(reader->skill_steps, step->valueint);
    cJSON_ArrayForEach (metric, metrics) {
        if (metric == step || !cJSON_IsNumber(metric) || !isfinite(metric->valuedouble)) continue;
        Column column = find_or_add_column(reader, metric->string);
        cJSON_AddItemToArray(column.steps, cJSON_CreateNumber(step->valuedouble));
        cJSON_AddItemToArray(column.values, cJSON_CreateNumber(metric->valuedouble));
    }
}

bool curves_read(cJSON *curves, Ids *skill_steps, const char *run_dir, Error *err) {
    Reader reader = {.curves = curves, .skill_steps = skill_steps};
    bool ok = run_folder_read_metrics(run_dir, add_step, &reader, err);
    VEC_FREE(&reader.columns);
    string_map_free(&reader.by_key);
    return ok;
}
