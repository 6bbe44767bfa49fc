/* eval.c: `twinroll eval`. A run is judged at its newest checkpoint, and a config untrained. */
#include <libgen.h>
#include <math.h>

#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/base/secret.h"
#include "engine/run/checkpoint.h"
#include "engine/run/run_folder.h"
#include "engine/run/run_history.h"
#include "engine/train/metrics.h"
#include "engine/train/replicas.h"
#include "engine/train/validate.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/launch.h"
#include "tools/twinroll/shared/redaction.h"
#include "tools/twinroll/shared/runtime.h"
#include "tools/twinroll/shared/trained.h"

/* The table on stderr, with a row for each kind of task */

#define TASKS_KEY "val/tasks"

enum { CELL_WIDTH = 28 };

typedef struct {
    const char *figure, *title;
    double scale;
    bool needs_memory;
    const char *unless; /* a figure that makes the column needless, or NULL */
} Column;

static const Column COLUMNS[] = {{"success", "success, %", 100, false, NULL},
                                 {"success_no_memory", "without memory", 100, true, NULL},
                                 {"reward", "reward", 1, false, "val/success"},
                                 {"reward_no_memory", "without memory", 1, true, "val/success"},
                                 {"score", "score", 1, false, NULL},
                                 {"score_no_memory", "without memory", 1, true, NULL}};

/* `suffix` is empty or "/KIND". */
static double look_up(const cJSON *metrics, const Column *column, const char *bound,
                      const char *suffix) {
    AUTO_FREE char *key = text_format("val/%s%s%s", column->figure, bound, suffix);
    return column->scale * json_number(metrics, key, NAN);
}

static bool is_shown(const cJSON *metrics, const Column *column, bool has_memory) {
    if (column->unless && json_get(metrics, column->unless)) return false;
    return (has_memory || !column->needs_memory) && !isnan(look_up(metrics, column, "", ""));
}

static void add_cell(Text *table, const cJSON *metrics, const Column *column, const char *suffix) {
    double value = look_up(metrics, column, "", suffix),
           low = look_up(metrics, column, "_low", suffix);
    int n_decimals = column->unless ? 3 : 1; /* a reward may be on any scale */
    AUTO_FREE Text cell = {0};
    isnan(value) ? text_add(&cell, "-") : text_addf(&cell, "%.*f", n_decimals, value);
    if (!isnan(low))
        text_addf(&cell, " (%.*f to %.*f)", n_decimals, low, n_decimals,
                  look_up(metrics, column, "_high", suffix));
    text_addf(table, " %*s", CELL_WIDTH - 1, cell.items);
}

static void add_row(Text *table, const cJSON *metrics, const cJSON *tasks, bool has_memory) {
    const char *suffix = tasks->string + strlen(TASKS_KEY);
    text_addf(table, "\n%-16s %5d", *suffix ? suffix + 1 : "all", tasks->valueint);
    for (const Column *column = COLUMNS; column < COLUMNS + COUNT_OF(COLUMNS); column++)
        if (is_shown(metrics, column, has_memory)) add_cell(table, metrics, column, suffix);
}

/* A row for each k, over all tasks. */
static void add_pass_rows(Text *table, const cJSON *metrics, int n_samples, bool has_memory) {
    AUTO_FREE char *title = text_format("from %d samples", n_samples);
    text_addf(table, "\n\n%-22s%*s", title, CELL_WIDTH, "tasks solved, %");
    if (has_memory) text_addf(table, "%*s", CELL_WIDTH, "without memory");
    for (int k = 0; (k = validate_next_k(k, n_samples));) {
        AUTO_FREE char *with = text_format("pass@%d", k),
                       *without = text_format("%s_no_memory", with);
        text_addf(table, "\n%-22s", with);
        add_cell(table, metrics, &(Column){.figure = with, .scale = 100}, "");
        if (has_memory) add_cell(table, metrics, &(Column){.figure = without, .scale = 100}, "");
    }
}

static void show_table(const cJSON *metrics, int n_samples, bool has_memory) {
    AUTO_FREE Text table = {0};
    text_addf(&table, "%-16s %5s", "kind", "tasks");
    for (const Column *column = COLUMNS; column < COLUMNS + COUNT_OF(COLUMNS); column++)
        if (is_shown(metrics, column, has_memory))
            text_addf(&table, "%*s", CELL_WIDTH, column->title);
    for (const cJSON *figure = metrics->child; figure; figure = figure->next)
        if (text_starts_with(figure->string, TASKS_KEY "/"))
            add_row(&table, metrics, figure, has_memory);
    add_row(&table, metrics, json_get(metrics, TASKS_KEY), has_memory);
    if (json_get(metrics, "val/pass@1")) add_pass_rows(&table, metrics, n_samples, has_memory);
    log_info("%s\nIntervals are 95%%.", table.items);
}

/* What is evaluated */

typedef struct {
    Settings settings;
    FoundCheckpoint checkpoint; /* all zeros for a config */
    cJSON *overrides;           /* of the run's settings, by dotted key */
    const char *episodes_path;  /* NULL unless given */
    bool has_own_memory;        /* the checkpoint's */
} EvalTarget;

/* They are kept with the run, so a password that was given for this once is left out. */
static cJSON *list_overrides(const Settings *settings, const Args *args) {
    cJSON *all = config_to_json(settings_config(settings)), *overrides = cJSON_CreateObject();
    AUTO(redaction_free) Redaction redaction = {0};
    redaction_hide_settings(&redaction, all);
    secret_hide_keys(all, settings->method.skills.reflector.api.key_env);
    for (int i = 1; i < args->n_operands; i++) {
        AUTO_FREE char *key = alloc_string(args->operands[i]);
        key[strcspn(key, "=")] = '\0';
        char *dot = strchr(key, '.');
        if (dot) *dot = '\0';
        const cJSON *value = dot ? json_get(json_get(all, key), dot + 1) : json_get(all, key);
        if (dot) *dot = '.';
        if (!json_get(overrides, key))
            cJSON_AddItemToObject(overrides, key, cJSON_Duplicate(value, true));
    }
    cJSON_Delete(all);
    return overrides;
}

/* The command line may name another memory, or none. Only a frozen one must stay in skills.init. */
static bool override_trained(EvalTarget *target, const Args *args, Error *err) {
    Settings *settings = &target->settings;
    AUTO_FREE char *own = alloc_string(settings->method.memory.init);
    bool ok = args_apply(settings, args, 1, err);
    if (ok) target->overrides = list_overrides(settings, args);
    target->has_own_memory = text_equal(settings->method.memory.init, own);
    if (target->has_own_memory && !settings->method.memory.frozen)
        *settings->method.memory.init = '\0';
    return ok;
}

static bool read_target(EvalTarget *target, const Args *args, Error *err) {
    target->episodes_path = args_option(args, "--episodes");
    if (args->n_operands == 0 || !path_is_folder(args->operands[0]))
        return args_read_settings(&target->settings, args, err) &&
               args_find_adapter(&target->settings, err);
    settings_init(&target->settings);
    if (!settings_read_trained(&target->settings, &target->checkpoint, args->operands[0], err) ||
        !override_trained(target, args, err))
        return false;
    return text_equal(target->settings.engine.policy.lora_init, target->checkpoint.path) ||
           args_find_adapter(&target->settings, err);
}

static bool check_episode(void *user, const cJSON *json, size_t line, Error *err) {
    (void)user, (void)line;
    return (json_get(json, "task_id") && cJSON_IsArray(json_get(json, "turns"))) ||
           error_set(err, "no episode");
}

/* The logs in a run's episodes/ and validation/ are its records. */
static bool is_earlier_output(const char *path) {
    AUTO_FREE char *absolute = path_absolute(path), *folder = realpath(dirname(absolute), NULL);
    bool is_record =
        folder && (text_ends_with(folder, "/episodes") || text_ends_with(folder, "/validation")) &&
        folder_has(folder, "../" RUN_METRICS_FILE);
    return !is_record && json_lines_read(path, check_episode, NULL, &(Error){""});
}

/* Rank 0 alone writes. */
static bool check_files(const EvalTarget *target, Error *err) {
    static const OutputKind LOG = {"--episodes", "an episode log outside a run's records",
                                   is_earlier_output};
    return !target->episodes_path || output_file_check(target->episodes_path, &LOG, err);
}

/* Another adapter, named on the command line, may have another base. */
static bool check_models(const EvalTarget *target, Error *err) {
    const Settings *settings = &target->settings;
    return !target->checkpoint.path ||
           !text_equal(settings->engine.policy.lora_init, target->checkpoint.path) ||
           run_history_check_models(target->checkpoint.run_dir, settings_config(settings), err);
}

static bool has_own_environment(const EvalTarget *target) {
    return target->checkpoint.path && !json_get(target->overrides, "env.name") &&
           !json_get(target->overrides, "env.class") &&
           !json_get(target->overrides, "env.command") &&
           !json_get(target->overrides, "env.options");
}

static bool open_target(Runtime *runtime, const EvalTarget *target, Cluster *cluster, Error *err) {
    bool checks = cluster_rank(cluster) == 0;
    return (!checks || check_files(target, err)) &&
           runtime_open(runtime, &target->settings, cluster, MODE_EVAL, err) &&
           (!checks || check_models(target, err)) &&
           (!has_own_environment(target) ||
            checkpoint_load_success_signals(&runtime->context.engine->success_signals,
                                            target->checkpoint.path, err)) &&
           (!target->has_own_memory ||
            checkpoint_load_memory(runtime->context.memory, target->checkpoint.path,
                                   runtime->run.key_env, err)) &&
           replicas_check_state(&runtime->context, NULL, err);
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

static bool report(const cJSON *metrics, const RolloutContext *context, const EvalTarget *target,
                   int trial, Error *err) {
    if (!validate_check_scored(metrics, err)) return false;
    Error cause;
    if (target->checkpoint.run_dir &&
        !run_folder_add_eval(target->checkpoint.run_dir, metrics, target->overrides, &cause))
        log_warning("the report will not have this result: %s", cause.message);
    int n_trials = context->options->eval.trials;
    if (n_trials > 1) log_info("trial %d of %d", trial, n_trials);
    int n_samples = context->options->eval.samples;
    show_table(metrics, n_samples, memory_is_recalled(context->memory));
    if (n_samples > 1 && !json_get(metrics, "val/success"))
        log_warning("there is no pass@k, as the environment does not say which episodes succeed");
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
static bool run_trials(const RolloutContext *context, const EvalTarget *target, Error *err) {
    int n_trials = context->options->eval.trials;
    bool ok = true, writes = cluster_rank(context->cluster) == 0;
    AUTO_FREE Text log = {0};
    for (int trial = 1; ok && trial <= n_trials; trial++) {
        AUTO_JSON cJSON *metrics = metrics_create(target->checkpoint.step);
        if (n_trials > 1) metrics_add(metrics, "trial", trial);
        AUTO_FREE Text episodes = {0};
        ok = validate_trial(context, &episodes, metrics, trial, err);
        if (ok && writes && target->episodes_path) add_episodes(&log, &episodes, trial, n_trials);
        ok = ok && (!writes || report(metrics, context, target, trial, err));
    }
    if (log.n && !file_write(target->episodes_path, log.items, log.n, err)) ok = false;
    return ok;
}

static bool check_samples(const EvalOptions *options, Error *err) {
    return options->samples == 1 || options->temperature > 0 ||
           error_set(err, "eval.samples is %d, but at eval.temperature=0 all would be the same",
                     options->samples);
}

static int evaluate(const Launch *launch, const EvalTarget *target) {
    AUTO(runtime_close) Runtime runtime = {0};
    Error err;
    if (!check_samples(&target->settings.engine.eval, &err) ||
        !open_target(&runtime, target, launch->cluster, &err) ||
        !check_trials(&runtime.context, &target->settings, &err))
        return launch_fail(launch, STATUS_BAD_INPUT, &err);
    runtime_announce(&runtime);
    return run_trials(&runtime.context, target, &err) ? STATUS_DONE
                                                      : launch_fail(launch, STATUS_FAILED, &err);
}

static int command_eval(const Args *args) {
    EvalTarget target = {0};
    Launch launch = {0};
    Error err;
    int status = read_target(&target, args, &err) ? launch_open(&launch, &target.settings, false)
                                                  : command_fail(STATUS_BAD_INPUT, &err);
    if (status == STATUS_DONE) status = evaluate(&launch, &target);
    status = launch_close(&launch, status);
    settings_free(&target.settings);
    free(target.checkpoint.path);
    free(target.checkpoint.run_dir);
    cJSON_Delete(target.overrides);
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
