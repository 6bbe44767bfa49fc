#include "engine/train/run_folder.h"

#include "engine/base/files.h"
#include "engine/base/log.h"

#define STEP_PREFIX "step-"

enum { STEP_DIGITS = 6 };

char *run_folder_step_path(const char *run_dir, const char *part, int step, const char *suffix) {
    return text_format("%s/%s/" STEP_PREFIX "%0*d%s", run_dir, part, STEP_DIGITS, step, suffix);
}

bool run_folder_check_version(const char *run_dir, Error *err) {
    char *path = path_join(run_dir, RUN_CONFIG_FILE);
    cJSON *config = NULL;
    bool ok = !json_read(&config, path, &(Error){0}) || settings_check_version(config, err) ||
              error_wrap(err, "%s", path);
    cJSON_Delete(config);
    free(path);
    return ok;
}

/* 0 if the name is not a step's. */
static int step_of(const char *name, const char *suffix) {
    if (!text_starts_with(name, STEP_PREFIX)) return 0;
    const char *digits = name + strlen(STEP_PREFIX);
    if (strspn(digits, "0123456789") != STEP_DIGITS || !text_equal(digits + STEP_DIGITS, suffix))
        return 0;
    return (int)strtol(digits, NULL, 10);
}

bool run_folder_list(Ids *steps, const char *run_dir, const char *part, const char *suffix,
                     Error *err) {
    char *folder = path_join(run_dir, part);
    Strings names = {0};
    bool ok = !path_exists(folder) || folder_list(&names, folder, err);
    for (size_t i = 0; i < names.n; i++) {
        int step = step_of(names.items[i], suffix);
        if (step) VEC_PUSH(steps, step);
    }
    strings_free(&names);
    free(folder);
    return ok;
}

bool run_folder_drop(const char *run_dir, const char *part, const char *suffix, int first_step,
                     Error *err) {
    Ids steps = {0};
    bool ok = run_folder_list(&steps, run_dir, part, suffix, err);
    for (size_t i = 0; i < steps.n; i++) {
        if (steps.items[i] < first_step) continue;
        char *path = run_folder_step_path(run_dir, part, steps.items[i], suffix);
        ok &= path_remove(path, err);
        free(path);
    }
    VEC_FREE(&steps);
    return ok;
}

/* A kill may have cut the last line short, and a power cut filled it with zeros. */
bool run_folder_read_metrics(const char *run_dir, MetricsVisitor *visit, void *user, Error *err) {
    char *path = path_join(run_dir, RUN_METRICS_FILE);
    Text all = {0};
    bool ok = !path_exists(path) || file_read(&all, path, SIZE_MAX, err);
    text_add(&all, "\n");
    for (const char *line = all.items, *end = NULL; line < all.items + all.n; line = end + 1) {
        end = rawmemchr(line, '\n');
        cJSON *metrics = cJSON_ParseWithLength(line, (size_t)(end - line));
        if (metrics) visit(user, metrics, line, (size_t)(end + 1 - line));
        cJSON_Delete(metrics);
    }
    VEC_FREE(&all);
    free(path);
    return ok;
}

typedef struct {
    int first_step;
    Text kept;
    bool drops;
} Sieve;

static void sift(void *user, const cJSON *metrics, const char *line, size_t n_bytes) {
    Sieve *sieve = user;
    if (json_number(metrics, "step", sieve->first_step) < sieve->first_step)
        text_add_bytes(&sieve->kept, line, n_bytes);
    else
        sieve->drops = true;
}

static bool drop_metrics(const char *run_dir, int first_step, Error *err) {
    char *path = path_join(run_dir, RUN_METRICS_FILE);
    Sieve sieve = {.first_step = first_step};
    bool ok = run_folder_read_metrics(run_dir, sift, &sieve, err) &&
              file_write(path, sieve.kept.items, sieve.kept.n, err);
    if (ok && sieve.drops)
        log_info("dropping the records from step %d on, which no checkpoint holds", first_step);
    VEC_FREE(&sieve.kept);
    free(path);
    return ok;
}

/* Removing comes before writing, as the disk may be full. */
bool run_folder_begin(const Settings *settings, int next_step, Error *err) {
    const char *run_dir = settings->run_dir;
    cJSON *config = settings_to_json(settings);
    bool ok = run_folder_drop(run_dir, "episodes", ".jsonl", next_step, err) &&
              run_folder_drop(run_dir, "skills", ".json", next_step, err) &&
              json_write_in(run_dir, RUN_CONFIG_FILE, config, err) &&
              drop_metrics(run_dir, next_step, err);
    cJSON_Delete(config);
    return ok;
}

static bool make_part(const char *run_dir, const char *part, Error *err) {
    char *folder = path_join(run_dir, part);
    bool ok = folder_make(folder, err);
    free(folder);
    return ok;
}

static bool add_episodes(const char *run_dir, int step, const Text *lines, Error *err) {
    char *path = run_folder_step_path(run_dir, "episodes", step, ".jsonl");
    bool ok = make_part(run_dir, "episodes", err) && file_write(path, lines->items, lines->n, err);
    free(path);
    return ok;
}

static bool add_memory(const char *run_dir, int step, const cJSON *state, Error *err) {
    char *path = run_folder_step_path(run_dir, "skills", step, ".json");
    bool ok = make_part(run_dir, "skills", err) && json_write(path, state, err);
    free(path);
    return ok;
}

static bool add_metrics(const char *run_dir, const cJSON *metrics, Error *err) {
    char *path = path_join(run_dir, RUN_METRICS_FILE);
    Text line = {0};
    json_add_line(&line, metrics);
    bool ok = file_append(path, line.items, line.n, err);
    VEC_FREE(&line);
    free(path);
    return ok;
}

bool run_folder_add(const char *run_dir, int step, const StepRecord *record, Error *err) {
    return (!record->episodes || add_episodes(run_dir, step, record->episodes, err)) &&
           (!record->memory || add_memory(run_dir, step, record->memory, err)) &&
           add_metrics(run_dir, record->metrics, err);
}
