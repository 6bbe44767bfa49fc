#include "envs/alfworld/alfworld.h"

#include "engine/base/files.h"
#include "envs/shipped_worker.h"

static bool check_split_name(const char *key, const char *name, Error *err) {
    if (name[0] != '.' && !strchr(name, '/')) return true;
    return error_set(err, "%s: \"%s\" is not the name of a folder in json_2.1.1/", key, name);
}

static bool check_splits(const Settings *settings, Error *err) {
    const char *train = settings->env_train_split;
    if (text_equal(train, "valid_seen") || text_equal(train, "valid_unseen"))
        return error_set(err, "env.train_split: %s is for evaluation; use train or valid_train",
                         train);
    return check_split_name("env.train_split", train, err) &&
           check_split_name("env.val_split", settings->env_val_split, err);
}

/* env.data, or else where the official downloader puts the games. */
static char *data_folder(const Settings *settings) {
    const char *official = getenv("ALFWORLD_DATA"), *home = getenv("HOME");
    if (*settings->env_data) return alloc_string(settings->env_data);
    if (official && *official) return path_absolute(official);
    return text_format("%s/.cache/alfworld", home ? home : "");
}

static bool check_data(const char *data, Error *err) {
    if (folder_has(data, "json_2.1.1")) return true;
    char *downloader = path_cache("alfworld/bin/alfworld-download");
    error_write(err,
                "env.data must be the folder that holds ALFWorld's json_2.1.1/, and %s %s. To "
                "fetch the official games from github.com/alfworld/alfworld, run "
                "`tools/setup-env alfworld` and then `%s`",
                data, path_exists(data) ? "has none" : "does not exist", downloader);
    free(downloader);
    return false;
}

bool alfworld_official_create(Env **out, const Settings *settings, uv_loop_t *loop, Error *err) {
    *out = NULL;
    char *data = data_folder(settings);
    bool ok = check_splits(settings, err) && check_data(data, err) &&
              shipped_worker_create(out, settings, "alfworld", data, loop, err);
    free(data);
    return ok;
}

bool alfworld_create(Env **out, const Settings *settings, uv_loop_t *loop, Error *err) {
    return alfworld_official_create(out, settings, loop, err);
}
