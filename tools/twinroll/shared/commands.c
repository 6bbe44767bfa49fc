#include "tools/twinroll/shared/commands.h"

#include <errno.h>
#include <stdio.h>

#include "engine/base/checksums.h"
#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/run/checkpoint_store.h"

int command_fail(int status, const Error *err) {
    log_error("%s", err->message);
    return status;
}

static void remove_arguments(int *argc, char **argv, int first, int n) {
    *argc -= n;
    for (int i = first; i < *argc; i++) argv[i] = argv[i + n];
}

bool args_take_value(const char **value, int *argc, char **argv, const char *name, Error *err) {
    size_t length = strlen(name);
    for (int i = 0; i < *argc;) {
        if (text_equal(argv[i], name)) {
            if (i + 1 == *argc) return error_set(err, "%s needs a value", name);
            *value = argv[i + 1];
            remove_arguments(argc, argv, i, 2);
        } else if (text_starts_with(argv[i], name) && argv[i][length] == '=') {
            *value = argv[i] + length + 1;
            remove_arguments(argc, argv, i, 1);
        } else {
            i++;
        }
    }
    return true;
}

bool args_take_setting(Settings *settings, int *argc, char **argv, const char *name,
                       const char *key, Error *err) {
    const char *value = NULL;
    if (!args_take_value(&value, argc, argv, name, err)) return false;
    if (!value) return true;
    char *assignment = text_format("%s=%s", key, value);
    bool ok = settings_override(settings, assignment, err) || error_wrap(err, "%s", name);
    free(assignment);
    return ok;
}

bool args_take_flag(int *argc, char **argv, const char *name) {
    int n_before = *argc;
    for (int i = *argc - 1; i >= 0; i--)
        if (text_equal(argv[i], name)) remove_arguments(argc, argv, i, 1);
    return *argc < n_before;
}

bool args_override(Settings *settings, int argc, char **argv, Error *err) {
    for (int i = 0; i < argc; i++) {
        if (argv[i][0] == '-') return error_set(err, "unknown option %s; see --help", argv[i]);
        if (!settings_override(settings, argv[i], err)) return false;
    }
    return true;
}

/* The manual and the help name configs as in a checkout. */
static bool check_not_elsewhere(const char *path, Error *err) {
    bool is_absent = !path_exists(path) && (text_starts_with(path, "configs/") ||
                                            text_starts_with(path, "envs/examples/"));
    char *shipped = is_absent ? path_resource(path, &(Error){0}) : NULL;
    bool ok = !shipped ||
              error_set(err, "there is no %s in this folder; twinroll's own is %s", path, shipped);
    free(shipped);
    return ok;
}

bool args_read_config(Settings *settings, cJSON **config, int argc, char **argv, Error *err) {
    settings_init(settings);
    if (argc == 0 || argv[0][0] == '-')
        return error_set(err, "name a config file first, such as configs/quickstart.json");
    if (path_is_folder(argv[0]))
        return error_set(err, "%s is a folder; name a config file, such as a run's config.json",
                         argv[0]);
    return check_not_elsewhere(argv[0], err) &&
           config_read_json(settings_config(settings), config, argv[0], err);
}

bool args_read_settings(Settings *settings, int argc, char **argv, Error *err) {
    cJSON *config = NULL;
    bool ok = args_read_config(settings, &config, argc, argv, err) &&
              args_override(settings, argc - 1, argv + 1, err);
    cJSON_Delete(config);
    return ok;
}

bool args_find_adapter(Settings *settings, Error *err) {
    const char *folder = settings->engine.policy.lora_init;
    if (!*folder) return true;
    /* A run's copy of its first adapter has checksums and no state. Another trainer's adapter may
     * have a state.json of its own. */
    bool has_sums = folder_has(folder, CHECKSUMS_FILE);
    if (has_sums != folder_has(folder, CHECKPOINT_STATE_FILE))
        return !has_sums || checksums_verify(folder, &(bool){0}, err) ||
               error_wrap(err, "lora.init: %s", folder);
    FoundCheckpoint found;
    bool ok = checkpoint_find(&found, folder, false, err) || error_wrap(err, "lora.init");
    if (ok && found.path) config_set_text(settings_config(settings), "lora.init", found.path);
    free(found.path);
    free(found.run_dir);
    return ok;
}

bool flush_stdout(Error *err) {
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           error_set(err, "cannot write to stdout: %s", strerror(errno));
}

bool print_json_line(const cJSON *json, Error *err) {
    char *line = json_print(json, false);
    puts(line);
    bool ok = flush_stdout(err);
    free(line);
    return ok;
}
