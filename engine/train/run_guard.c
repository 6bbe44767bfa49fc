#include "engine/train/run_guard.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/train/run_folder.h"

#define LOCK_FILE ".lock"

/* What decides the models, the tasks and the prompts. A key that ends in a dot stands for all below
 * it. */
/* clang-format off */
static const char *const FIXED_KEYS[] = {
    "seed", "method", "chat.", "lora.", "sft.", "tips.buffer",
    "skills.init", "skills.embedder", "skills.frozen", "skills.pools", "skills.baseline",
    "skills.utility",
    "env.name", "env.data", "env.max_turns", "env.difficulty", "env.train_split", "env.val_split",
    "env.class", "env.options", "search.corpus", "search.passages", "scienceworld.",
    "rollout.tasks", "rollout.group", "rollout.response", "rollout.constrain", "rollout.history",
    "rollout.window", "rollout.fold_actions", "rollout.show_actions"};
/* clang-format on */

/* NFS carries a lock between nodes only for a file that is open for writing. */
static bool take_lock(int *lock, const char *run_dir, int flags, Error *err) {
    char *path = path_join(run_dir, LOCK_FILE);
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

static bool is_fixed(const char *key, const Settings *settings, bool has_checkpoint) {
    /* The policy may move once a checkpoint has its fingerprint. */
    if (text_equal(key, "model")) return !has_checkpoint;
    /* For other environments, it says only where their worker is. */
    if (text_equal(key, "env.command")) return text_equal(settings->env_name, "worker");
    for (const char *const *fixed = FIXED_KEYS; fixed < FIXED_KEYS + COUNT_OF(FIXED_KEYS); fixed++)
        if (text_ends_with(*fixed, ".") ? text_starts_with(key, *fixed) : text_equal(key, *fixed))
            return true;
    return false;
}

static bool check_changes(const Settings *now, const Settings *before, bool has_checkpoint,
                          Error *err) {
    Strings changed = settings_differences(now, before);
    bool ok = true;
    for (size_t i = 0; ok && i < changed.n; i++)
        ok = !is_fixed(changed.items[i], now, has_checkpoint) ||
             error_set(err, "%s holds a run with another %s; give this one its own run.dir",
                       now->run_dir, changed.items[i]);
    for (size_t i = 0; ok && i < changed.n; i++)
        log_info("%s has changed since this run last started", changed.items[i]);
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

static bool check_config(const Settings *settings, const char *path, bool has_steps,
                         bool has_checkpoint, Error *err) {
    cJSON *json = NULL;
    Settings before;
    settings_init(&before);
    bool ok = (json_read(&json, path, err) && settings_apply(&before, json, err)) ||
              error_wrap(err, "%s is not a run's folder, going by its " RUN_CONFIG_FILE,
                         settings->run_dir);
    if (ok && !json_get(json, "version"))
        ok = keep_original(path, err);
    else if (ok && has_steps)
        ok = check_changes(settings, &before, has_checkpoint, err);
    settings_free(&before);
    cJSON_Delete(json);
    return ok;
}

static bool check_first_bank(const Settings *settings, Error *err) {
    char *bank = realpath(settings->skills_init, NULL), *folder = realpath(settings->run_dir, NULL);
    char *records = text_format("%s/skills/", folder ? folder : "");
    bool ok = !bank || !text_starts_with(bank, records) ||
              error_set(err, "skills.init is among this run's own records, which it would replace");
    free(records);
    free(folder);
    free(bank);
    return ok;
}

bool run_guard_check(const Settings *settings, bool has_checkpoint, Error *err) {
    const char *run_dir = settings->run_dir;
    bool has_steps =
        has_checkpoint || folder_has(run_dir, "episodes") || folder_has(run_dir, "skills");
    if (!run_folder_check_version(run_dir, err) || !check_first_bank(settings, err)) return false;
    if (!folder_has(run_dir, RUN_CONFIG_FILE))
        return has_checkpoint || !(has_steps || folder_has(run_dir, RUN_METRICS_FILE)) ||
               error_set(err, "%s is not a run's folder: it has records but no " RUN_CONFIG_FILE,
                         run_dir);
    char *path = path_join(run_dir, RUN_CONFIG_FILE);
    bool ok = check_config(settings, path, has_steps, has_checkpoint, err);
    free(path);
    return ok;
}
