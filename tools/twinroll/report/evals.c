#include "tools/twinroll/report/evals.h"

#include <time.h>

#include "engine/base/files.h"
#include "engine/run/run_folder.h"

static bool read_if_present(Text *all, const char *path, Error *err) {
    return !path_exists(path) || file_read(all, path, JSON_MAX_FILE_BYTES, err);
}

bool evals_add(const char *run_dir, const cJSON *metrics, const cJSON *overrides, Error *err) {
    char date[32], *path = path_join(run_dir, RUN_EVALS_FILE);
    strftime(date, sizeof date, "%FT%TZ", gmtime(&(time_t){time(NULL)}));
    cJSON *json = cJSON_Duplicate(metrics, true);
    cJSON_AddStringToObject(json, "date", date);
    cJSON_AddItemToObject(json, "overrides", cJSON_Duplicate(overrides, true));
    Text earlier = {0}, line = {0};
    bool ok = read_if_present(&earlier, path, err);
    if (earlier.n && VEC_LAST(&earlier) != '\n') text_add(&line, "\n");
    json_add_line(&line, json);
    ok = ok && file_append(path, line.items, line.n, err);
    VEC_FREE(&line);
    VEC_FREE(&earlier);
    cJSON_Delete(json);
    free(path);
    return ok;
}

bool evals_read(cJSON *evals, const char *run_dir, Error *err) {
    char *path = path_join(run_dir, RUN_EVALS_FILE);
    Text all = {0};
    bool ok = read_if_present(&all, path, err);
    text_add(&all, "\n");
    for (const char *line = all.items, *end = NULL; ok && line < all.items + all.n;
         line = end + 1) {
        end = rawmemchr(line, '\n');
        cJSON *json = NULL;
        if (json_parse(&json, line, (size_t)(end - line), &(Error){""}) &&
            json_is_integer(json_get(json, "step"), 0, INT32_MAX))
            cJSON_AddItemToArray(evals, json);
        else
            cJSON_Delete(json);
    }
    VEC_FREE(&all);
    free(path);
    return ok;
}
