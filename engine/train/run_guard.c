#include "engine/train/run_guard.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/train/run_folder.h"

/* The model is not here, as it may move: the checkpoint has its fingerprint. */
static const char *const FIXED_KEYS[] = {
    "seed",          "method",    "env.name",  "env.data",  "env.difficulty", "env.train_split",
    "env.val_split", "lora.init", "lora.rank", "lora.alpha"};

bool run_guard_lock(int *lock, const char *run_dir, Error *err) {
    *lock = -1;
    if (!*run_dir) return error_set(err, "run.dir is empty: name a folder for the run");
    if (!folder_make(run_dir, err)) return false;
    *lock = open(run_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* Some cluster file systems have no locks, which is no reason not to train. */
    return flock(*lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
           error_set(err, "another twinroll is training in %s", run_dir);
}

static bool check_changes(const Settings *now, const Settings *before, Error *err) {
    Strings changed = settings_differences(now, before);
    bool ok = true;
    for (size_t i = 0; ok && i < changed.n; i++)
        for (size_t k = 0; ok && k < COUNT_OF(FIXED_KEYS); k++)
            ok = !text_equal(changed.items[i], FIXED_KEYS[k]) ||
                 error_set(err, "%s holds a run with another %s; give this one its own run.dir",
                           now->run_dir, FIXED_KEYS[k]);
    for (size_t i = 0; ok && i < changed.n; i++)
        log_info("%s has changed since this run last started", changed.items[i]);
    strings_free(&changed);
    return ok;
}

static bool set_aside(const char *config_path, Error *err) {
    char *kept = text_format("%s.orig", config_path);
    log_info("the run writes its own %s, so yours is now %s", config_path, kept);
    bool ok = path_rename(config_path, kept, err);
    free(kept);
    return ok;
}

static bool check_config(const Settings *settings, const char *path, bool has_steps, Error *err) {
    cJSON *json = NULL;
    Settings before;
    settings_init(&before);
    bool ok = (json_read(&json, path, err) && settings_apply(&before, json, err)) ||
              error_wrap(err, "%s is not a run's folder, going by its " RUN_CONFIG_FILE,
                         settings->run_dir);
    if (ok && !json_get(json, "version"))
        ok = set_aside(path, err);
    else if (ok && has_steps)
        ok = check_changes(settings, &before, err);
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
    if (!check_first_bank(settings, err)) return false;
    if (!folder_has(run_dir, RUN_CONFIG_FILE))
        return has_checkpoint || !(has_steps || folder_has(run_dir, RUN_METRICS_FILE)) ||
               error_set(err, "%s is not a run's folder: it has records but no " RUN_CONFIG_FILE,
                         run_dir);
    char *path = path_join(run_dir, RUN_CONFIG_FILE);
    bool ok = check_config(settings, path, has_steps, err);
    free(path);
    return ok;
}
