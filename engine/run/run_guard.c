#include "engine/run/run_guard.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/run/checkpoint_store.h"
#include "engine/run/run_folder.h"

/* NFS carries a lock between nodes only for a file that is open for writing. */
static bool take_lock(int *lock, const char *run_dir, int flags, Error *err) {
    char *path = path_join(run_dir, RUN_LOCK_FILE);
    *lock = open(path, O_RDWR | O_CLOEXEC | flags, 0666);
    free(path);
    if (*lock < 0)
        return !(flags & O_CREAT) ||
               error_set(err, "cannot write in %s: %s", run_dir, strerror(errno));
    if (flock(*lock, LOCK_EX | LOCK_NB) == 0) return true;
    if (errno == EWOULDBLOCK) return error_set(err, "another twinroll is training in %s", run_dir);
    if (flags & O_CREAT)
        log_warning("nothing keeps a second job out of %s, which cannot be locked: %s", run_dir,
                    strerror(errno));
    return true;
}

bool run_guard_lock(int *lock, const char *run_dir, Error *err) {
    *lock = -1;
    return folder_make(run_dir, err) && take_lock(lock, run_dir, O_CREAT, err);
}

bool run_guard_check_free(const char *run_dir, Error *err) {
    int lock = -1;
    bool ok = take_lock(&lock, run_dir, 0, err);
    if (lock >= 0) close(lock);
    return ok;
}

/* The open lock keeps its inode from being reused. The history tells whether the folder was emptied
 * or copied over, which may leave the lock in place. */
bool run_guard_check_held(int lock, const char *history, const char *run_dir, Error *err) {
    char *lock_path = path_join(run_dir, RUN_LOCK_FILE);
    char *history_path = path_join(run_dir, RUN_HISTORY_FILE);
    struct stat held, named;
    Text text = {0};
    bool is_read = (stat(lock_path, &named) == 0 ||
                    error_set(err, "cannot read %s: %s", lock_path, strerror(errno))) &&
                   file_read(&text, history_path, JSON_MAX_FILE_BYTES, err);
    bool ok = is_read && fstat(lock, &held) == 0 && held.st_dev == named.st_dev &&
              held.st_ino == named.st_ino && text_equal(text.items, history);
    if (!ok &&
        (is_read || !folder_has(run_dir, RUN_LOCK_FILE) || !folder_has(run_dir, RUN_HISTORY_FILE)))
        error_set(err,
                  "%s has been deleted, moved or replaced since this job began, so it stops and "
                  "writes nothing there",
                  run_dir);
    VEC_FREE(&text);
    free(history_path);
    free(lock_path);
    return ok;
}

bool run_guard_refuse(Config config, const char *key, Error *err) {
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
    Strings changed = config_differences(now, before);
    bool ok = true;
    for (size_t i = 0; ok && i < changed.n; i++)
        ok = !is_fixed(changed.items[i], now, has_checkpoint) ||
             run_guard_refuse(now, changed.items[i], err);
    strings_free(&changed);
    return ok;
}

/* A copy, so that the command which named the file still works if the job ends right now. */
static bool keep_original(const char *config_path, Error *err) {
    char *kept = text_format("%s.orig", config_path);
    Text text = {0};
    bool ok =
        file_read(&text, config_path, SIZE_MAX, err) && file_write(kept, text.items, text.n, err);
    if (ok) log_info("the run writes its own %s, so yours is now %s", config_path, kept);
    VEC_FREE(&text);
    free(kept);
    return ok;
}

static bool has_records(const char *run_dir) {
    return folder_has(run_dir, "episodes") || folder_has(run_dir, "skills");
}

static bool read_config(Config stored, bool *is_runs_own, const char *run_dir, Error *err) {
    char *path = path_join(run_dir, RUN_CONFIG_FILE);
    Text text = {0};
    cJSON *json = NULL;
    bool ok = file_read(&text, path, JSON_MAX_FILE_BYTES, err) &&
              ((json_parse(&json, text.items, text.n, err) && config_apply(stored, json, err)) ||
               error_wrap(err, "%s is not a run's folder, going by its " RUN_CONFIG_FILE, run_dir));
    if (ok) run_config_rebase(stored, config_text(stored, "run.dir"), run_dir);
    *is_runs_own = json_get(json, "version") != NULL;
    VEC_FREE(&text);
    free(path);
    cJSON_Delete(json);
    return ok;
}

bool run_guard_read_stored(Config stored, bool *has_steps, const char *run_dir, Error *err) {
    *has_steps = false;
    if (!*run_dir || !folder_has(run_dir, RUN_CONFIG_FILE)) return true;
    Ids steps = {0};
    bool ok = checkpoint_store_list(&steps, run_dir, err), is_runs_own = false;
    if (ok && (steps.n || has_records(run_dir))) {
        ok = run_folder_check_version(run_dir, err) && read_config(stored, has_steps, run_dir, err);
    } else if (!read_config(stored, &is_runs_own, run_dir, &(Error){0}) || !is_runs_own) {
        config_free(stored);
        config_init(stored);
    }
    VEC_FREE(&steps);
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

bool run_guard_check(Config config, bool has_checkpoint, Error *err) {
    const char *run_dir = config_text(config, "run.dir");
    bool has_steps = has_checkpoint || has_records(run_dir);
    if (!run_folder_check_version(run_dir, err)) return false;
    if (!folder_has(run_dir, RUN_CONFIG_FILE))
        return has_checkpoint || !(has_steps || folder_has(run_dir, RUN_METRICS_FILE)) ||
               error_set(err, "%s is not a run's folder: it has records but no " RUN_CONFIG_FILE,
                         run_dir);
    char *path = path_join(run_dir, RUN_CONFIG_FILE);
    bool ok = check_config(config, path, has_steps, has_checkpoint, err);
    free(path);
    return ok;
}
