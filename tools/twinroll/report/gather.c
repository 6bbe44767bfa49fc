#include "tools/twinroll/report/gather.h"

#include <errno.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/base/secret.h"
#include "engine/run/ranking.h"
#include "engine/run/run_folder.h"
#include "tools/twinroll/report/curves.h"
#include "tools/twinroll/report/digest.h"
#include "tools/twinroll/report/evals.h"
#include "tools/twinroll/report/pairs.h"
#include "tools/twinroll/shared/settings.h"

enum { N_SAMPLED_STEPS = 4 };

static bool add_settings(cJSON *run, Strings *keys, const char *run_dir, Redaction *redaction,
                         Error *err) {
    if (!run_folder_check_version(run_dir, err)) return false;
    char *path = path_join(run_dir, RUN_CONFIG_FILE);
    Settings settings;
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
    settings_free(&settings);
    free(path);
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

static void add_bank(cJSON *run, Catalogue *newest, const char *run_dir, const Redaction *redaction,
                     cJSON *faults) {
    Ids steps = list_steps(run_dir, "skills", ".json", faults);
    Error err;
    if (steps.n && catalogue_read(newest, run_dir, VEC_LAST(&steps), &err))
        cJSON_AddItemToObject(run, "bank", digest_create(newest, redaction));
    else if (steps.n)
        note_fault(faults, &err);
    VEC_FREE(&steps);
}

static void add_pairs(cJSON *run, const Catalogue *newest, const Ids *skill_steps,
                      const char *run_dir, const Redaction *redaction, cJSON *faults) {
    cJSON *pairs = cJSON_AddArrayToObject(run, "pairs");
    Ids steps = list_steps(run_dir, "episodes", ".jsonl", faults);
    prefer(&steps, skill_steps);
    size_t n_sampled = MIN(steps.n, N_SAMPLED_STEPS);
    for (size_t i = 1; i <= n_sampled; i++) {
        Error err;
        if (!pairs_add(pairs, run_dir, steps.items[i * steps.n / n_sampled - 1], newest, redaction,
                       &err))
            note_fault(faults, &err);
    }
    VEC_FREE(&steps);
}

static void add_ranking(cJSON *run, const char *run_dir) {
    Config keys = settings_config(&(Settings){0});
    cJSON_AddNumberToObject(run, "bestStep", ranking_best_step(keys, run_dir));
    char *no_gain = ranking_explain_no_gain(keys, run_dir, 0);
    if (no_gain) cJSON_AddStringToObject(run, "noGain", no_gain);
    free(no_gain);
}

static bool add_records(cJSON *run, const char *run_dir, const Redaction *redaction, Error *err) {
    Ids skill_steps = {0};
    bool ok = curves_read(cJSON_AddArrayToObject(run, "curves"), &skill_steps, run_dir, err);
    if (ok) {
        cJSON *faults = cJSON_AddArrayToObject(run, "faults");
        add_ranking(run, run_dir);
        Catalogue newest = {0};
        Error cause;
        if (!evals_read(cJSON_AddArrayToObject(run, "evals"), run_dir, &cause))
            note_fault(faults, &cause);
        add_bank(run, &newest, run_dir, redaction, faults);
        add_pairs(run, &newest, &skill_steps, run_dir, redaction, faults);
        catalogue_free(&newest);
    }
    VEC_FREE(&skill_steps);
    return ok;
}

static bool has_run(const cJSON *runs, const char *path) {
    const cJSON *run = NULL;
    cJSON_ArrayForEach (run, runs)
        if (text_equal(json_string(run, "path", ""), path)) return true;
    return false;
}

bool gather_run(cJSON *runs, const char *run_dir, Redaction *redaction, Error *err) {
    char *path = realpath(run_dir, NULL);
    if (!path) return error_set(err, "cannot read %s: %s", run_dir, strerror(errno));
    bool ok = has_run(runs, path);
    if (!ok) {
        cJSON *run = cJSON_CreateObject();
        cJSON_AddItemToArray(runs, run);
        cJSON_AddStringToObject(run, "path", path);
        Strings keys = {0};
        ok = add_settings(run, &keys, run_dir, redaction, err) &&
             add_records(run, run_dir, redaction, err);
        secret_hide_in_json(run, &keys);
        strings_free(&keys);
    }
    free(path);
    return ok;
}
