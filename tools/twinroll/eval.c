/* eval.c: `twinroll eval`. A run is judged at its newest checkpoint, and a config untrained. */
#include <libgen.h>

#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/base/secret.h"
#include "engine/run/checkpoint.h"
#include "engine/run/checkpoint_store.h"
#include "engine/run/result_table.h"
#include "engine/run/run_folder.h"
#include "engine/run/run_history.h"
#include "engine/train/agreement.h"
#include "engine/train/metrics.h"
#include "engine/train/validate.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/launch.h"
#include "tools/twinroll/shared/output_file.h"
#include "tools/twinroll/shared/redaction.h"
#include "tools/twinroll/shared/wiring.h"

typedef struct {
    Settings settings;
    FoundCheckpoint checkpoint; /* all zeros for a config */
    cJSON *overrides;           /* of the run's settings, by dotted key */
    const char *episodes_path;  /* NULL unless given */
    bool has_own_memory;        /* the checkpoint's */
} Subject;

/* The checkpoint's adapter and memory take the place of those that the run started from. How many
 * GPUs it was trained on, and where, says nothing of this machine. */
static bool read_trained(Subject *subject, const char *folder, Error *err) {
    if (!checkpoint_find(&subject->checkpoint, folder, false, err)) return false;
    if (!subject->checkpoint.path)
        return error_set(err, "%s is no checkpoint, and holds none", folder);
    const char *run_dir = subject->checkpoint.run_dir;
    if (!run_dir || !folder_has(run_dir, RUN_CONFIG_FILE))
        return error_set(err,
                         "the run's " RUN_CONFIG_FILE
                         " is missing for %s; try eval CONFIG lora.init=%s "
                         "skills.init=%s/" CHECKPOINT_MEMORY_FILE,
                         folder, subject->checkpoint.path, subject->checkpoint.path);
    char *adapter = text_format("lora.init=%s", subject->checkpoint.path);
    char *place = text_format("run.dir=%s", run_dir);
    char *memory = text_format("skills.init=%s/" CHECKPOINT_MEMORY_FILE, subject->checkpoint.path);
    char *overrides[] = {adapter, place, memory, "gpus=1"};
    bool ok = run_config_read(settings_config(&subject->settings), run_dir, err) &&
              args_override(&subject->settings, COUNT_OF(overrides), overrides, err);
    free(memory);
    free(place);
    free(adapter);
    return ok;
}

/* They are kept with the run, so a password that was given for this once is left out. */
static cJSON *list_overrides(const Settings *settings, const Args *args) {
    cJSON *all = config_to_json(settings_config(settings)), *overrides = cJSON_CreateObject();
    Redaction redaction = {0};
    redaction_hide_settings(&redaction, all);
    secret_hide_keys(all, settings->method.skills.reflector.api.key_env);
    for (int i = 1; i < args->n_operands; i++) {
        char *key = alloc_string(args->operands[i]);
        key[strcspn(key, "=")] = '\0';
        char *dot = strchr(key, '.');
        if (dot) *dot = '\0';
        const cJSON *value = dot ? json_get(json_get(all, key), dot + 1) : json_get(all, key);
        if (dot) *dot = '.';
        if (!json_get(overrides, key))
            cJSON_AddItemToObject(overrides, key, cJSON_Duplicate(value, true));
        free(key);
    }
    redaction_free(&redaction);
    cJSON_Delete(all);
    return overrides;
}

/* The command line may name another memory, or none. Only a frozen one must stay in skills.init. */
static bool override_trained(Subject *subject, const Args *args, Error *err) {
    Settings *settings = &subject->settings;
    char *own = alloc_string(settings->method.memory.init);
    bool ok = args_apply(settings, args, 1, err);
    if (ok) subject->overrides = list_overrides(settings, args);
    subject->has_own_memory = text_equal(settings->method.memory.init, own);
    if (subject->has_own_memory && !settings->method.memory.frozen)
        *settings->method.memory.init = '\0';
    free(own);
    return ok;
}

static bool read_subject(Subject *subject, const Args *args, Error *err) {
    subject->episodes_path = args_option(args, "--episodes");
    if (args->n_operands == 0 || !path_is_folder(args->operands[0]))
        return args_read_settings(&subject->settings, args, err) &&
               args_find_adapter(&subject->settings, err);
    settings_init(&subject->settings);
    if (!read_trained(subject, args->operands[0], err) || !override_trained(subject, args, err))
        return false;
    return text_equal(subject->settings.engine.policy.lora_init, subject->checkpoint.path) ||
           args_find_adapter(&subject->settings, err);
}

static bool check_episode(void *user, const cJSON *json, size_t line, Error *err) {
    (void)user, (void)line;
    return (json_get(json, "task_id") && cJSON_IsArray(json_get(json, "turns"))) ||
           error_set(err, "no episode");
}

/* The logs in a run's episodes/ and validation/ are its records. */
static bool is_earlier_output(const char *path) {
    char *absolute = path_absolute(path), *folder = realpath(dirname(absolute), NULL);
    bool is_record =
        folder && (text_ends_with(folder, "/episodes") || text_ends_with(folder, "/validation")) &&
        folder_has(folder, "../" RUN_METRICS_FILE);
    free(folder);
    free(absolute);
    return !is_record && json_lines_read(path, check_episode, NULL, &(Error){""});
}

/* Rank 0 alone writes. */
static bool check_files(const Subject *subject, Error *err) {
    static const OutputKind LOG = {"--episodes", "an episode log outside a run's records",
                                   is_earlier_output};
    return !subject->episodes_path || output_file_check(subject->episodes_path, &LOG, err);
}

/* Another adapter, named on the command line, may have another base. */
static bool check_models(const Subject *subject, Error *err) {
    const Settings *settings = &subject->settings;
    return !subject->checkpoint.path ||
           !text_equal(settings->engine.policy.lora_init, subject->checkpoint.path) ||
           run_history_check_models(subject->checkpoint.run_dir, settings_config(settings), err);
}

static bool has_own_environment(const Subject *subject) {
    return subject->checkpoint.path && !json_get(subject->overrides, "env.name") &&
           !json_get(subject->overrides, "env.class") &&
           !json_get(subject->overrides, "env.command") &&
           !json_get(subject->overrides, "env.options");
}

static bool open_subject(Wiring *wiring, const Subject *subject, Cluster *cluster, Error *err) {
    bool checks = cluster_rank(cluster) == 0;
    return (!checks || check_files(subject, err)) &&
           wiring_open(wiring, &subject->settings, cluster, PURPOSE_EVALUATE, err) &&
           (!checks || check_models(subject, err)) &&
           (!has_own_environment(subject) ||
            checkpoint_load_success_signals(&wiring->context.engine->success_signals,
                                            subject->checkpoint.path, err)) &&
           (!subject->has_own_memory ||
            checkpoint_load_memory(wiring->context.memory, subject->checkpoint.path,
                                   wiring->run.key_env, err)) &&
           agreement_check_state(&wiring->context, err);
}

static bool check_trials(const RolloutContext *context, const Settings *settings, Error *err) {

    if (settings->engine.eval.trials == 1) return true;
    if (!context->memory || !context->memory->adapts)
        return error_set(
            err,
            "eval.trials is %d, but %s learns nothing between trials; to give this policy "
            "tips, try eval RUN method=empo2 skills.init=",
            settings->engine.eval.trials, METHOD_NAMES[settings->method.kind]);
    return !settings->method.memory.frozen ||
           error_set(err, "eval.trials is %d, but skills.frozen allows no new tips",
                     settings->engine.eval.trials);
}

static bool report(const cJSON *metrics, const RolloutContext *context, const Subject *subject,
                   int trial, Error *err) {
    if (!validate_check_scored(metrics, err)) return false;
    Error cause;
    if (subject->checkpoint.run_dir &&
        !run_folder_add_eval(subject->checkpoint.run_dir, metrics, subject->overrides, &cause))
        log_warning("the report will not have this result: %s", cause.message);
    int n_trials = context->options->eval.trials;
    if (n_trials > 1) log_info("trial %d of %d", trial, n_trials);
    result_table_show(metrics, context->memory);
    if (trial == n_trials && json_number(metrics, "val/retrieved", 1) == 0)
        log_warning("no turn saw the memory: it is empty, or %s.min_similarity is too high",
                    context->memory->adapts ? "tips" : "skills");
    return print_json_line(metrics, err);
}

/* Of several trials, each line says which it is from. */
static void add_episodes(Text *log, const Text *lines, int trial, int n_trials) {
    for (size_t at = 0; at < lines->n;) {
        size_t n_bytes = strcspn(lines->items + at, "\n") + 1;
        text_addf(log, n_trials > 1 ? "{\"trial\":%d," : "{", trial);
        text_add_bytes(log, lines->items + at + 1, n_bytes - 1);
        at += n_bytes;
    }
}

/* The episodes are written even if errors took most of them, since they show why. */
static bool run_trials(const RolloutContext *context, const Subject *subject, Error *err) {
    int n_trials = context->options->eval.trials;
    bool ok = true, writes = cluster_rank(context->cluster) == 0;
    Text log = {0};
    for (int trial = 1; ok && trial <= n_trials; trial++) {
        cJSON *metrics = metrics_create(subject->checkpoint.step);
        if (n_trials > 1) metrics_add(metrics, "trial", trial);
        Text episodes = {0};
        ok = validate_trial(context, &episodes, metrics, trial, n_trials, err);
        if (ok && writes && subject->episodes_path) add_episodes(&log, &episodes, trial, n_trials);
        ok = ok && (!writes || report(metrics, context, subject, trial, err));
        VEC_FREE(&episodes);
        cJSON_Delete(metrics);
    }
    if (log.n && !file_write(subject->episodes_path, log.items, log.n, err)) ok = false;
    VEC_FREE(&log);
    return ok;
}

static int evaluate(const Launch *launch, const Subject *subject) {
    Wiring wiring = {0};
    Error err;
    int status = STATUS_DONE;
    if (!open_subject(&wiring, subject, launch->cluster, &err) ||
        !check_trials(&wiring.context, &subject->settings, &err)) {
        status = launch_fail(launch, STATUS_BAD_INPUT, &err);
    } else {
        wiring_announce(&wiring);
        if (!run_trials(&wiring.context, subject, &err))
            status = launch_fail(launch, STATUS_FAILED, &err);
    }
    wiring_close(&wiring);
    return status;
}

static int command_eval(const Args *args) {
    Subject subject = {0};
    Launch launch = {0};
    Error err;
    int status = read_subject(&subject, args, &err) ? launch_open(&launch, &subject.settings, false)
                                                    : command_fail(STATUS_BAD_INPUT, &err);
    if (status == STATUS_DONE) status = evaluate(&launch, &subject);
    status = launch_close(&launch, status);
    settings_free(&subject.settings);
    free(subject.checkpoint.path);
    free(subject.checkpoint.run_dir);
    cJSON_Delete(subject.overrides);
    return status;
}

const Command COMMAND_EVAL = {
    .name = "eval",
    .arguments = "RUN|CHECKPOINT|CONFIG [key=value...] [--episodes FILE]",
    .summary = "Measures success on the validation tasks, with and without memory.",
    .options =
        (const Option[]){{"--episodes FILE", "Write the episodes there, as a run logs them", NULL},
                         {0}},
    .example = "runs/quickstart/best eval.tasks=128",
    .run = command_eval,
};
