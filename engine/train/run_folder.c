#include "engine/train/run_folder.h"

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/train/episode_log.h"

#define STEP_PREFIX "step-"

enum { STEP_DIGITS = 6 };

char *run_folder_step_path(const char *run_dir, const char *part, int step, const char *suffix) {
    return text_format("%s/%s/" STEP_PREFIX "%0*d%s", run_dir, part, STEP_DIGITS, step, suffix);
}

int run_folder_step_of(const char *name, const char *suffix) {
    if (!text_starts_with(name, STEP_PREFIX)) return 0;
    const char *digits = name + strlen(STEP_PREFIX);
    if (strspn(digits, "0123456789") != STEP_DIGITS || !text_equal(digits + STEP_DIGITS, suffix))
        return 0;
    return (int)strtol(digits, NULL, 10);
}

static bool drop_step_files(const char *run_dir, const char *part, const char *suffix,
                            int first_step, Error *err) {
    char *folder = path_join(run_dir, part);
    Strings names = {0};
    bool ok = !path_exists(folder) || folder_list(&names, folder, err);
    for (size_t i = 0; ok && i < names.n; i++) {
        if (run_folder_step_of(names.items[i], suffix) < MAX(first_step, 1)) continue;
        char *path = path_join(folder, names.items[i]);
        ok = path_remove(path, err);
        free(path);
    }
    strings_free(&names);
    free(folder);
    return ok;
}

/* Lines are in step order, and a kill may have cut the last one short. */
static bool drop_metrics(const char *run_dir, int first_step, Error *err) {
    char *path = path_join(run_dir, RUN_METRICS_FILE);
    Text old = {0}, kept = {0};
    text_add(&old, "");
    bool ok = !path_exists(path) || file_read(&old, path, SIZE_MAX, err);
    for (const char *line = old.items, *end = NULL; (end = strchr(line, '\n')); line = end + 1) {
        cJSON *metrics = cJSON_ParseWithLength(line, (size_t)(end - line));
        if (json_number(metrics, "step", first_step) < first_step)
            text_add_bytes(&kept, line, (size_t)(end + 1 - line));
        cJSON_Delete(metrics);
    }
    if (kept.n < old.n)
        log_info("dropping the records from step %d on, which no checkpoint holds", first_step);
    ok = ok && file_write(path, kept.items, kept.n, err);
    VEC_FREE(&kept);
    VEC_FREE(&old);
    free(path);
    return ok;
}

bool run_folder_begin(const Settings *settings, int next_step, Error *err) {
    const char *run_dir = settings->run_dir;
    cJSON *config = settings_to_json(settings);
    bool ok = json_write_in(run_dir, RUN_CONFIG_FILE, config, err) &&
              drop_metrics(run_dir, next_step, err) &&
              drop_step_files(run_dir, "episodes", ".jsonl", next_step, err) &&
              drop_step_files(run_dir, "skills", ".json", next_step, err);
    cJSON_Delete(config);
    return ok;
}

static bool make_part(const char *run_dir, const char *part, Error *err) {
    char *folder = path_join(run_dir, part);
    bool ok = folder_make(folder, err);
    free(folder);
    return ok;
}

static bool add_episodes(const Agent *agent, const Groups *groups, int step, Error *err) {
    const char *run_dir = agent->settings->run_dir;
    char *path = run_folder_step_path(run_dir, "episodes", step, ".jsonl");
    Text lines = {0};
    episode_log_add(&lines, groups, agent->engine->vocabulary.tokenizer);
    bool ok = make_part(run_dir, "episodes", err) && file_write(path, lines.items, lines.n, err);
    VEC_FREE(&lines);
    free(path);
    return ok;
}

static bool add_memory(const Agent *agent, int step, Error *err) {
    const char *run_dir = agent->settings->run_dir;
    char *path = run_folder_step_path(run_dir, "skills", step, ".json");
    cJSON *state = agent->memory->save(agent->memory);
    bool ok = make_part(run_dir, "skills", err) && json_write(path, state, err);
    cJSON_Delete(state);
    free(path);
    return ok;
}

bool run_folder_add_step(const Agent *agent, const Groups *groups, int step, Error *err) {
    return add_episodes(agent, groups, step, err) &&
           (!agent->memory || add_memory(agent, step, err));
}

bool run_folder_add_metrics(const Settings *settings, const cJSON *metrics, Error *err) {
    char *path = path_join(settings->run_dir, RUN_METRICS_FILE);
    Text line = {0};
    json_add_line(&line, metrics);
    bool ok = file_append(path, line.items, line.n, err);
    VEC_FREE(&line);
    free(path);
    return ok;
}
