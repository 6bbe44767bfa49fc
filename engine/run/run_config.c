#include "engine/run/run_config.h"

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/run/checkpoint.h"
#include "engine/run/run_folder.h"

#define ROWS_OF RunOptions
const ConfigRow RUN_ROWS[] = {
    PATH_ROW(dir, "run.dir", "runs/default", 0,
             "The run folder. Training resumes if it holds a checkpoint."),
    INTEGER_ROW(steps, "run.steps", 160, 1, 999999, 0, "Training steps in all."),
    INTEGER_ROW(save_every, "run.save_every", 10, 0, 999999, 0,
                "Steps between checkpoints. The last step and the best are always saved; 0 "
                "saves only those."),
    INTEGER_ROW(keep, "run.keep", 3, 0, 999999, 0,
                "Newest checkpoints to keep, beside the best. 0 keeps all."),
    {0},
};

static size_t trim_slashes(const char *path, size_t n_bytes) {
    while (n_bytes && path[n_bytes - 1] == '/') n_bytes--;
    return n_bytes;
}

/* Cuts off the last names, as far as both paths share them. */
static void cut_shared_names(char *a, char *b) {
    for (size_t n_a = strlen(a), n_b = strlen(b);;) {
        a[trim_slashes(a, n_a)] = b[trim_slashes(b, n_b)] = '\0';
        const char *name_a = strrchr(a, '/'), *name_b = strrchr(b, '/');
        if (!name_a || !name_b || name_a == a || name_b == b || !text_equal(name_a, name_b)) return;
        n_a = (size_t)(name_a - a), n_b = (size_t)(name_b - b);
    }
}

void run_config_rebase(Config config, const char *from, const char *to) {
    AUTO_FREE char *old = path_absolute(from), *new = path_absolute(to);
    cut_shared_names(old, new);
    size_t n_old = strlen(old);
    bool has_left = !path_exists(old) || !path_exists(config_text(config, "env.workdir"));
    AUTO_FREE ConfigFields fields = config_fields(config);
    for (size_t i = 0; i < fields.n; i++) {
        const ConfigRow *row = fields.items[i].row;
        if (row->kind != CONFIG_PATH && row->kind != CONFIG_MODEL) continue;
        const char *path = config_text(config, row->key);
        if (text_equal(row->key, "run.dir") || !*path || !text_starts_with(path, old) ||
            (path[n_old] && path[n_old] != '/') || path_exists(path))
            continue;
        AUTO_FREE char *moved = text_format("%s%s", new, path + n_old),
                       *absolute = path_absolute(moved);
        if (has_left || path_exists(moved)) config_set_text(config, row->key, absolute);
    }
}

bool run_config_read(Config config, const char *run_dir, Error *err) {
    AUTO_FREE char *path = path_join(run_dir, RUN_CONFIG_FILE);
    bool ok = config_read(config, path, err);
    if (ok) run_config_rebase(config, config_text(config, "run.dir"), run_dir);
    return ok;
}

bool run_config_check_version(const char *run_dir, Error *err) {
    AUTO_FREE char *path = path_join(run_dir, RUN_CONFIG_FILE);
    AUTO_JSON cJSON *config = NULL;
    return !json_read(&config, path, &(Error){0}) || config_check_version(config, err) ||
           error_wrap(err, "%s", path);
}

/* Whether the folder holds this run */

bool run_config_refuse(Config config, const char *key, Error *err) {
    return error_set(err, "%s holds a run with another %s; give this one its own run.dir",
                     config_text(config, "run.dir"), key);
}

static bool is_fixed(const char *key, Config config, bool has_checkpoint) {
    /* The policy may move once a checkpoint has its fingerprint. */
    if (text_equal(key, "model")) return !has_checkpoint;
    /* For other environments, it says only where their worker is. */
    if (text_equal(key, "env.command"))
        return text_equal(config_text(config, "env.name"), "worker");
    return config_traits(config, key) & KEY_FIXED;
}

static bool check_changes(Config now, Config before, bool has_checkpoint, Error *err) {
    AUTO(strings_free) Strings changed = config_differences(now, before);
    for (size_t i = 0; i < changed.n; i++) {
        const char *key = changed.items[i];
        if (!is_fixed(key, now, has_checkpoint)) continue;
        if (!text_equal(key, "method")) return run_config_refuse(now, key, err);
        Error refusal;
        run_config_refuse(now, key, &refusal);
        AUTO_JSON cJSON *stored = config_to_flat_json(before);
        return error_set(err, "%s, or go on with method=%s", refusal.message,
                         json_string(stored, key, ""));
    }
    return true;
}

/* A copy, so that the command which named the file still works if the job ends right now. */
static bool keep_original(const char *config_path, Error *err) {
    AUTO_FREE char *kept = text_format("%s.orig", config_path);
    bool ok = file_copy(config_path, kept, err);
    if (ok) log_info("the run writes its own %s, so yours is now %s", config_path, kept);
    return ok;
}

static bool has_records(const char *run_dir) {
    return folder_has(run_dir, "episodes") || folder_has(run_dir, "skills");
}

static bool read_config(Config stored, bool *is_runs_own, const char *run_dir, Error *err) {
    AUTO_FREE char *path = path_join(run_dir, RUN_CONFIG_FILE);
    AUTO_FREE Text text = {0};
    AUTO_JSON cJSON *json = NULL;
    bool ok = file_read(&text, path, JSON_MAX_FILE_BYTES, err) &&
              ((json_parse(&json, text.items, text.n, err) && config_apply(stored, json, err)) ||
               error_wrap(err, "%s is not a run's folder, going by its " RUN_CONFIG_FILE, run_dir));
    if (ok) run_config_rebase(stored, config_text(stored, "run.dir"), run_dir);
    *is_runs_own = json_get(json, "version") != NULL;
    return ok;
}

bool run_config_read_stored(Config stored, bool *has_steps, const char *run_dir, Error *err) {
    *has_steps = false;
    if (!*run_dir || !folder_has(run_dir, RUN_CONFIG_FILE)) return true;
    AUTO_FREE Ids steps = {0};
    bool ok = checkpoint_list(&steps, run_dir, err), is_runs_own = false;
    if (ok && (steps.n || has_records(run_dir))) {
        ok = run_config_check_version(run_dir, err) && read_config(stored, has_steps, run_dir, err);
    } else if (!read_config(stored, &is_runs_own, run_dir, &(Error){0}) || !is_runs_own) {
        config_free(stored);
        config_init(stored);
    }
    return ok;
}

static bool check_config(Config config, const char *path, bool has_steps, bool has_checkpoint,
                         Error *err) {
    Config before = config_create_defaults(config);
    bool is_runs_own = false,
         ok = read_config(before, &is_runs_own, config_text(config, "run.dir"), err);
    if (ok && !is_runs_own)
        ok = keep_original(path, err);
    else if (ok && has_steps)
        ok = check_changes(config, before, has_checkpoint, err);
    config_destroy(before);
    return ok;
}

bool run_config_check(Config config, bool has_checkpoint, Error *err) {
    const char *run_dir = config_text(config, "run.dir");
    bool has_steps = has_checkpoint || has_records(run_dir);
    if (!run_config_check_version(run_dir, err)) return false;
    if (!folder_has(run_dir, RUN_CONFIG_FILE))
        return has_checkpoint || !(has_steps || folder_has(run_dir, RUN_METRICS_FILE)) ||
               error_set(err, "%s is not a run's folder: it has records but no " RUN_CONFIG_FILE,
                         run_dir);
    AUTO_FREE char *path = path_join(run_dir, RUN_CONFIG_FILE);
    return check_config(config, path, has_steps, has_checkpoint, err);
}
