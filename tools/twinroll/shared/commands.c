#include "tools/twinroll/shared/commands.h"

#include <assert.h>
#include <errno.h>
#include <getopt.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

#include "engine/base/checksums.h"
#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/run/checkpoint.h"

int command_fail(int status, const Error *err) {
    log_error("%s", err->message);
    return status;
}

/* getopt_long's codes. The option in row i of the table has CODE_FIRST_ROW + i. */
enum { CODE_OPERAND = 1, CODE_HELP = 'h', CODE_NO_VALUE = ':', CODE_FIRST_ROW = 256 };

/* Whether `word` is the option's whole name, with or without "=VALUE". */
static bool is_named(const Option *option, const char *word) {
    size_t n_bytes = strcspn(option->usage, " ");
    return strcspn(word, "=") == n_bytes && strncmp(option->usage, word, n_bytes) == 0;
}

static bool add_repeat(Args *args, const char *word, const char *value, Error *err) {
    if (args->n_repeats == MAX_REPEATS)
        return error_set(err, "%s is given more than %d times", word, MAX_REPEATS);
    args->repeats[args->n_repeats++] = value;
    return true;
}

bool args_parse(Args *args, const Option *options, int argc, char **argv, Error *err) {
    *args = (Args){.options = options, .operands = argv + 1};
    struct option table[MAX_OPTIONS + 2] = {{"help", no_argument, NULL, CODE_HELP}};
    AUTO(strings_free) Strings names = {0};
    for (int i = 0; options && options[i].usage; i++) {
        assert(i < MAX_OPTIONS);
        const char *usage = options[i].usage;
        if (*usage != '-') continue;
        VEC_PUSH(&names, text_format("%.*s", (int)strcspn(usage + 2, " "), usage + 2));
        table[names.n] =
            (struct option){VEC_LAST(&names), strchr(usage, ' ') ? required_argument : no_argument,
                            NULL, CODE_FIRST_ROW + i};
    }
    bool ok = true;
    optind = 0; /* starts afresh */
    /* "-" gives the operands in order, whatever POSIXLY_CORRECT says, and ":" silences errors. */
    for (int at = 1, code = 0; (code = getopt_long(argc, argv, "-:h", table, NULL)) != -1;
         at = optind) {
        const char *word = argv[at];
        int row = (code == CODE_NO_VALUE ? optopt : code) - CODE_FIRST_ROW;
        if (code == CODE_OPERAND)
            args->operands[args->n_operands++] = optarg;
        else if (text_equal(word, "--help") || text_equal(word, "-h"))
            args->wants_help = true;
        else if (!options || row < 0 || !is_named(&options[row], word))
            ok = ok && error_set(err, "unknown option %s; see --help", word);
        else if (code == CODE_NO_VALUE)
            ok = ok && error_set(err, "%s needs a value", word);
        else if (text_ends_with(options[row].usage, "..."))
            ok = ok && add_repeat(args, word, optarg, err);
        else
            args->values[row] = optarg ? optarg : "true";
    }
    while (optind < argc) args->operands[args->n_operands++] = argv[optind++];
    return ok;
}

const char *args_option(const Args *args, const char *name) {
    const Option *option = args->options;
    while (option->usage && !is_named(option, name)) option++;
    assert(option->usage);
    return args->values[option - args->options];
}

bool args_override(Settings *settings, int n, char **assignments, Error *err) {
    for (int i = 0; i < n; i++)
        if (!settings_override(settings, assignments[i], err)) return false;
    return true;
}

bool args_apply(Settings *settings, const Args *args, int first, Error *err) {
    bool ok = true;
    for (int i = 0; ok && i < MAX_OPTIONS; i++) {
        if (!args->values[i] || !args->options[i].key) continue;
        const char *usage = args->options[i].usage;
        AUTO_FREE char *assignment = text_format("%s=%s", args->options[i].key, args->values[i]);
        ok = settings_override(settings, assignment, err) ||
             error_wrap(err, "%.*s", (int)strcspn(usage, " "), usage);
    }
    return ok && args_override(settings, args->n_operands - first, args->operands + first, err);
}

/* The manual and the help name configs as in a checkout. */
static bool check_not_elsewhere(const char *path, Error *err) {
    bool is_absent = !path_exists(path) && (text_starts_with(path, "configs/") ||
                                            text_starts_with(path, "envs/examples/"));
    AUTO_FREE char *shipped = is_absent ? path_resource(path, &(Error){0}) : NULL;
    return !shipped ||
           error_set(err, "there is no %s in this folder; twinroll's own is %s", path, shipped);
}

bool args_read_config(Settings *settings, cJSON **config, const Args *args, Error *err) {
    settings_init(settings);
    if (args->n_operands == 0)
        return error_set(err, "name a config file first, such as configs/quickstart.json");
    const char *path = args->operands[0];
    if (path_is_folder(path))
        return error_set(err, "%s is a folder; name a config file, such as a run's config.json",
                         path);
    return check_not_elsewhere(path, err) &&
           config_read_json(settings_config(settings), config, path, err);
}

bool args_read_settings(Settings *settings, const Args *args, Error *err) {
    AUTO_JSON cJSON *config = NULL;
    return args_read_config(settings, &config, args, err) && args_apply(settings, args, 1, err);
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
    AUTO_FREE char *line = json_print(json, false);
    puts(line);
    return flush_stdout(err);
}

bool output_file_check(const char *path, const OutputKind *kind, Error *err) {
    if (!*path) return error_set(err, "%s needs a value", kind->option);
    struct stat status;
    if (lstat(path, &status) == 0)
        return (S_ISREG(status.st_mode) && kind->is_one(path)) ||
               error_set(err, "%s exists and is not %s; name another file with %s", path,
                         kind->noun, kind->option);
    if (text_ends_with(path, "/"))
        return error_set(err, "%s needs a file, not %s", kind->option, path);
    AUTO_FREE char *copy = alloc_string(path);
    const char *folder = dirname(copy);
    return path_is_folder(folder) ||
           error_set(err, "cannot write %s: there is no folder %s", path, folder);
}
