#include "tools/twinroll/commands/commands.h"

#include <errno.h>
#include <stdio.h>

#include "engine/base/checksums.h"
#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/train/checkpoint_store.h"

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

bool args_read_settings(Settings *settings, int argc, char **argv, Error *err) {
    settings_init(settings);
    if (argc == 0 || argv[0][0] == '-')
        return error_set(err, "name a config file first, such as configs/quickstart.json");
    if (path_is_folder(argv[0]))
        return error_set(err, "%s is a folder; name a config file, such as a run's config.json",
                         argv[0]);
    return settings_read(settings, argv[0], err) &&
           args_override(settings, argc - 1, argv + 1, err);
}

bool args_find_adapter(Settings *settings, Error *err) {
    char *folder = settings->lora_init;
    int step = 0;
    if (!*folder) return true;
    bool ok = folder_has(folder, CHECKSUMS_FILE) ? checkpoint_verify(folder, &(bool){0}, err)
                                                 : checkpoint_store_find(&step, folder, err);
    if (ok && step) {
        settings->lora_init = checkpoint_store_path(folder, step);
        free(folder);
    }
    return ok || error_wrap(err, "lora.init");
}

bool print_json_line(const cJSON *json, Error *err) {
    char *line = json_print(json, false);
    bool ok = (puts(line) >= 0 && fflush(stdout) == 0) ||
              error_set(err, "cannot write to stdout: %s", strerror(errno));
    free(line);
    return ok;
}
