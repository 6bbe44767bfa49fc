/* command.c: `twinroll report`. It only reads the runs, so training may be under way. */
#include <errno.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/base/secret.h"
#include "engine/run/best_checkpoint.h"
#include "engine/run/run_folder.h"
#include "tools/twinroll/report/curves.h"
#include "tools/twinroll/report/listing.h"
#include "tools/twinroll/report/page.h"
#include "tools/twinroll/report/pairs.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/settings.h"

enum { N_SAMPLED_STEPS = 4 };

static bool add_settings(cJSON *run, Strings *keys, const char *run_dir, Redaction *redaction,
                         Error *err) {
    if (!run_config_check_version(run_dir, err)) return false;
    AUTO_FREE char *path = path_join(run_dir, RUN_CONFIG_FILE);
    AUTO(settings_free) Settings settings;
    settings_init(&settings);
    bool ok = (path_exists(path) || error_set(err, "it has no " RUN_CONFIG_FILE)) &&
              config_read(settings_config(&settings), path, err);
    if (ok) {
        cJSON *json = config_to_json(settings_config(&settings));
        redaction_hide_settings(redaction, json);
        *keys = secret_list_keys(settings.method.skills.reflector.api.key_env);
        for (size_t i = 0; i < keys->n; i++) strings_add(&redaction->sought, keys->items[i]);
        cJSON_AddItemToObject(run, "settings", json);
    }
    return ok || error_wrap(err, "%s is not a run's folder", run_dir);
}

static void note_fault(cJSON *faults, const Error *err) {
    log_warning("left out of the report: %s", err->message);
    cJSON_AddItemToArray(faults, cJSON_CreateString(err->message));
}

/* The steps that have a file in RUN/part, in order. */
static Ids list_steps(const char *run_dir, const char *part, const char *suffix, cJSON *faults) {
    Ids steps = {0};
    Error err;
    if (!run_folder_list(&steps, run_dir, part, suffix, &err)) note_fault(faults, &err);
    return steps;
}

/* Narrows `steps` to those among `wanted`, unless there are none. Both are in order. */
static void prefer(Ids *steps, const Ids *wanted) {
    size_t n_kept = 0;
    for (size_t s = 0, w = 0; s < steps->n; s++) {
        while (w < wanted->n && wanted->items[w] < steps->items[s]) w++;
        if (w < wanted->n && wanted->items[w] == steps->items[s])
            steps->items[n_kept++] = steps->items[s];
    }
    if (n_kept) steps->n = n_kept;
}

static void add_bank(cJSON *run, Listing *newest, const char *run_dir, const Redaction *redaction,
                     cJSON *faults) {
    AUTO_FREE Ids steps = list_steps(run_dir, "skills", ".json", faults);
    Error err;
    if (steps.n && listing_read(newest, run_dir, VEC_LAST(&steps), &err))
        cJSON_AddItemToObject(run, "bank", listing_summarise(newest, redaction));
    else if (steps.n)
        note_fault(faults, &err);
}

static void add_pairs(cJSON *run, const Listing *newest, const Ids *paired_steps,
                      const char *run_dir, const Redaction *redaction, cJSON *faults) {
    cJSON *pairs = cJSON_AddArrayToObject(run, "pairs");
    AUTO_FREE Ids steps = list_steps(run_dir, "episodes", ".jsonl", faults);
    prefer(&steps, paired_steps);
    size_t n_sampled = MIN(steps.n, N_SAMPLED_STEPS);
    for (size_t i = 1; i <= n_sampled; i++) {
        Error err;
        if (!pairs_add(pairs, run_dir, steps.items[i * steps.n / n_sampled - 1], newest, redaction,
                       &err))
            note_fault(faults, &err);
    }
}

static void add_no_gain(cJSON *run, Config keys, const char *run_dir) {
    AUTO_FREE char *no_gain = best_explain_no_gain(keys, run_dir, 0);
    if (no_gain) cJSON_AddStringToObject(run, "noGain", no_gain);
}

static bool add_records(cJSON *run, const char *run_dir, const Redaction *redaction, Error *err) {
    Config keys = settings_config(&(Settings){0});
    int best_step = best_find_step(keys, run_dir);
    cJSON_AddNumberToObject(run, "bestStep", best_step);
    AUTO_FREE Ids paired_steps = {0};
    bool ok = curves_add(run, &paired_steps, run_dir, best_step, err);
    if (ok) {
        cJSON *faults = cJSON_AddArrayToObject(run, "faults");
        add_no_gain(run, keys, run_dir);
        AUTO(listing_free) Listing newest = {0};
        Error cause;
        if (!run_folder_read_evals(cJSON_AddArrayToObject(run, "evals"), run_dir, &cause))
            note_fault(faults, &cause);
        add_bank(run, &newest, run_dir, redaction, faults);
        add_pairs(run, &newest, &paired_steps, run_dir, redaction, faults);
    }
    return ok;
}

static bool has_run(const cJSON *runs, const char *path) {
    const cJSON *run = NULL;
    cJSON_ArrayForEach (run, runs)
        if (text_equal(json_string(run, "path", ""), path)) return true;
    return false;
}

/* Adds {path, settings, curves, leads, bestStep, noGain, evals, bank, pairs, faults} to the list
 * `runs`, unless it has that folder already. Fails without readable settings and metrics. A bank or
 * episodes that cannot be read are a warning, and one of `faults`. */
static bool add_run(cJSON *runs, const char *run_dir, Redaction *redaction, Error *err) {
    AUTO_FREE char *path = realpath(run_dir, NULL);
    if (!path) return error_set(err, "cannot read %s: %s", run_dir, strerror(errno));
    bool ok = has_run(runs, path);
    if (!ok) {
        cJSON *run = json_add_object(runs);
        cJSON_AddStringToObject(run, "path", path);
        AUTO(strings_free) Strings keys = {0};
        ok = add_settings(run, &keys, run_dir, redaction, err) &&
             add_records(run, run_dir, redaction, err);
        secret_hide_in_json(run, &keys);
    }
    return ok;
}

static int write_report(const char *path, int n_runs, char **run_dirs, cJSON *runs) {
    Error err;
    AUTO(redaction_free) Redaction redaction = {.numbers = true};
    bool ok = true;
    for (int i = 0; ok && i < n_runs; i++) ok = add_run(runs, run_dirs[i], &redaction, &err);
    if (!ok) return command_fail(STATUS_BAD_INPUT, &err);
    if (!output_file_check(path, &(OutputKind){"--out", "a report", page_is_report}, &err))
        return command_fail(STATUS_BAD_INPUT, &err);
    if (!page_write(path, runs, &err)) return command_fail(STATUS_FAILED, &err);
    puts(path);
    return flush_stdout(&err) ? STATUS_DONE : command_fail(STATUS_FAILED, &err);
}

static int command_report(const Args *args) {
    const char *out = args_option(args, "--out");
    if (args->n_operands == 0)
        return command_fail(STATUS_BAD_INPUT,
                            &(Error){"name a run's folder, such as runs/quickstart"});
    AUTO_FREE char *path = out ? alloc_string(out) : path_join(args->operands[0], "report.html");
    AUTO_JSON cJSON *runs = cJSON_CreateArray();
    return write_report(path, args->n_operands, args->operands, runs);
}

static const Option OPTIONS[] = {
    {"--out FILE", "Where to write the page; by default report.html in the first RUN", NULL},
    {0},
};

const Command COMMAND_REPORT = {
    .name = "report",
    .arguments = "RUN... [--out FILE]",
    .summary = "Writes one HTML page that shows and compares runs.",
    .options = OPTIONS,
    .example = "runs/d2skill-seed* runs/grpo-seed* --out report.html",
    .run = command_report,
};
