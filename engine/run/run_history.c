#include "engine/run/run_history.h"

#include <limits.h>
#include <math.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "engine/base/secret.h"
#include "engine/model/formats/hub.h"
#include "engine/run/inputs.h"
#include "engine/run/run_folder.h"
#include "engine/run/run_guard.h"

static bool add_line(RunHistory *history, const char *line, size_t n_bytes, Error *err) {
    cJSON *json = NULL;
    if (!json_parse(&json, line, n_bytes, err)) return false;
    cJSON_AddItemToArray(history->lines, json);
    return json_is_integer(json_get(json, "step"), 0, INT_MAX) || error_set(err, "it has no step");
}

bool run_history_read(RunHistory *history, Config config, const char *run_dir, Error *err) {
    *history = (RunHistory){.config = config, .lines = cJSON_CreateArray()};
    char *path = path_join(run_dir, RUN_HISTORY_FILE);
    Text text = {0};
    bool ok =
        !folder_has(run_dir, RUN_HISTORY_FILE) || file_read(&text, path, JSON_MAX_FILE_BYTES, err);
    for (size_t at = 0, n = 0, number = 1; ok && at < text.n; at += n + 1, number++) {
        n = strcspn(text.items + at, "\n");
        ok = add_line(history, text.items + at, n, err) ||
             error_wrap(err, "%s, line %zu", path, number);
    }
    VEC_FREE(&text);
    free(path);
    return ok;
}

void run_history_free(RunHistory *history) {
    cJSON_Delete(history->lines);
    *history = (RunHistory){0};
}

/* NULL if the history does not say. */
static const cJSON *value_at(const RunHistory *history, const char *key, int step) {
    const cJSON *value = NULL, *line = NULL;
    cJSON_ArrayForEach (line, history->lines)
        if (json_number(line, "step", 0) <= step && json_get(line, key))
            value = json_get(line, key);
    return value;
}

static uint64_t digest_value(const char *key, const cJSON *value) {
    char *text = json_print(value, false);
    uint64_t digest = rng_derive_text(rng_derive_text(0, key), text);
    free(text);
    return digest;
}

static cJSON *flatten(Config config) {
    cJSON *flat = config_to_flat_json(config);
    cJSON_DeleteItemFromObject(flat, "run.dir");
    cJSON *options = cJSON_DetachItemFromObject(flat, "env.options"); /* may hold a password */
    inputs_add_digest(flat, "env.options", digest_value("env.options", options));
    cJSON_Delete(options);
    secret_hide_keys(flat, config_text(config, "api.key_env"));
    return flat;
}

static cJSON *begin_line(RunHistory *history, int step) {
    cJSON *line = cJSON_CreateObject();
    cJSON_AddNumberToObject(line, "step", step);
    cJSON_AddItemToArray(history->lines, line);
    return line;
}

/* What has never been recorded is taken to have been so from the start. */
static void fill_in(RunHistory *history, const cJSON *values) {
    cJSON *first = history->lines->child ? history->lines->child : begin_line(history, 0);
    for (const cJSON *value = values->child; value; value = value->next)
        if (!value_at(history, value->string, INT_MAX))
            cJSON_AddItemToObject(first, value->string, cJSON_Duplicate(value, true));
}

static bool has_changed(const RunHistory *history, const cJSON *value) {
    const cJSON *last = value_at(history, value->string, INT_MAX);
    return last && !cJSON_Compare(last, value, true);
}

static bool check_models(const RunHistory *history, const cJSON *inputs, Config config,
                         Error *err) {
    for (const cJSON *input = inputs->child; input; input = input->next) {
        bool is_policy = text_starts_with(input->string, INPUT_POLICY);
        if ((is_policy || text_starts_with(input->string, INPUT_EMBEDDER)) &&
            has_changed(history, input))
            return error_set(
                err,
                "%s is not the model that this run was trained with, going by its "
                "%s; check the key %s",
                is_policy ? config_text(config, "model") : config_text(config, "skills.embedder"),
                strchr(input->string, '.') + 1, is_policy ? "model" : "skills.embedder");
    }
    return true;
}

static void add_changes(RunHistory *history, const cJSON *now, int next_step) {
    /* Steps that are trained again have the newest settings. */
    for (cJSON *line = history->lines->child; line; line = line->next)
        if (json_number(line, "step", 0) > next_step)
            cJSON_SetNumberValue(cJSON_GetObjectItemCaseSensitive(line, "step"), next_step);
    for (const cJSON *value = now->child; value; value = value->next) {
        if (!has_changed(history, value)) continue;
        if (!history->changes) history->changes = begin_line(history, next_step);
        cJSON_AddItemToObject(history->changes, value->string, cJSON_Duplicate(value, true));
    }
}

bool run_history_add_start(RunHistory *history, const EnvInputs *environment, bool embeds,
                           Config stored, int next_step, Error *err) {
    Config config = history->config;
    if (!history->lines) history->lines = cJSON_CreateArray();
    cJSON *now = flatten(config), *before = flatten(stored);
    bool ok = inputs_add_models(now, config, config_text(config, "chat.format"), embeds, err) &&
              inputs_add_environment(now, environment, err) &&
              (next_step == 0 || check_models(history, now, config, err));
    if (ok) {
        fill_in(history, before);
        fill_in(history, now);
        add_changes(history, now, next_step);
    }
    cJSON_Delete(before);
    cJSON_Delete(now);
    return ok;
}

static const cJSON *first_change(const RunHistory *history) {
    return history->changes ? history->changes->child->next : NULL; /* after "step" */
}

/* Returns whether the change is one of the environment's. */
static bool warn_of_environment(const cJSON *change, const EnvInputs *environment) {

    Text what = {0};
    if (text_equal(change->string, INPUT_CODE)) {
        text_add(&what, "code");
        for (const char *const *path = environment->env->sources; path && *path; path++)
            text_addf(&what, "%s%s", path == environment->env->sources ? " in " : " or ", *path);
    } else if (text_equal(change->string, INPUT_DATA)) {
        Strings paths = inputs_list_data(environment);
        text_add(&what, "data");
        for (size_t i = 0; i < paths.n; i++)
            text_addf(&what, "%s%s", i ? " or " : " in ", paths.items[i]);
        strings_free(&paths);
    } else if (text_equal(change->string, INPUT_TRAIN_TASKS)) {
        text_add(&what, "list of training tasks");
    } else if (text_equal(change->string, INPUT_VALIDATION_TASKS)) {
        text_add(&what, "list of validation tasks");
    }
    bool warns = what.n > 0;
    if (warns)
        log_warning("the environment's %s has changed since this run last started", what.items);
    VEC_FREE(&what);
    return warns;
}

bool run_history_check_idle(const RunHistory *history, const EnvInputs *environment, int step,
                            Error *err) {

    for (const cJSON *item = history->lines->child->child; item; item = item->next) {
        const char *key = item->string;
        if (text_equal(key, "step") ||
            cJSON_Compare(value_at(history, key, step), value_at(history, key, INT_MAX), true))
            continue;
        if (config_traits(history->config, key) & KEY_TRAINING)
            return error_set(err,
                             "%s has finished with another %s, so this would train nothing: give "
                             "it its own run.dir or, with `train`, more run.steps",
                             config_text(history->config, "run.dir"), key);
        if (text_starts_with(key, "eval."))
            log_warning("%s has no effect, as no step is left: `twinroll eval` validates again",
                        key);
        warn_of_environment(item, environment);
    }
    return true;
}

void run_history_announce(const RunHistory *history, const EnvInputs *environment) {
    for (const cJSON *change = first_change(history); change; change = change->next)
        if (!warn_of_environment(change, environment) &&
            !text_equal(change->string, INPUT_N_VALIDATION_TASKS))
            log_info("%s has changed since this run last started", change->string);
    int step = (int)json_number(history->changes, "step", 0);
    if (step && run_history_validation_digest(history, step - 1) !=
                    run_history_validation_digest(history, step))
        log_warning("validations from step %d on are not compared with those before, whose best "
                    "checkpoint is kept as well",
                    step);
}

char *run_history_print(const RunHistory *history) {
    Text text = {0};
    for (const cJSON *line = history->lines->child; line; line = line->next)
        json_add_line(&text, line);
    return text_take(&text);
}

/* With the number of tasks, these decide what a validation measures. */
static bool decides_validation(const RunHistory *history, const char *key) {
    return (config_traits(history->config, key) & KEY_VALIDATION) || text_equal(key, INPUT_CODE) ||
           text_equal(key, INPUT_DATA) || text_equal(key, INPUT_VALIDATION_TASKS);
}

uint64_t run_history_validation_digest(const RunHistory *history, int step) {
    const cJSON *first = cJSON_GetArrayItem(history->lines, 0);
    if (!first) return 0;
    double n_tasks = fmin(cJSON_GetNumberValue(value_at(history, "eval.tasks", step)),
                          cJSON_GetNumberValue(value_at(history, INPUT_N_VALIDATION_TASKS, step)));
    uint64_t digest = rng_derive_bytes(0, &n_tasks, sizeof n_tasks);
    for (const cJSON *item = first->child; item; item = item->next) {
        const cJSON *value = value_at(history, item->string, step);
        if (value && decides_validation(history, item->string))
            digest += digest_value(item->string, value);
    }
    return digest;
}

static const char *last_string(const RunHistory *history, const char *key, const char *fallback) {
    const char *string = cJSON_GetStringValue(value_at(history, key, INT_MAX));
    return string ? string : fallback;
}

bool run_history_check_models(const char *run_dir, Config config, Error *err) {
    RunHistory history;
    cJSON *inputs = cJSON_CreateObject();
    bool ok = run_history_read(&history, config, run_dir, err);
    if (ok && history.lines->child) {
        /* The chat format is the user's to change, but the model's own template is not. */
        const char *format =
            last_string(&history, "chat.format", config_text(config, "chat.format"));
        char *embedder = hub_locate(config_text(config, "skills.embedder"), &(Error){0});
        bool embeds = embedder && value_at(&history, INPUT_EMBEDDER ".weights", INT_MAX) &&
                      text_equal(last_string(&history, "skills.embedder", ""),
                                 config_text(config, "skills.embedder"));
        free(embedder);
        ok = inputs_add_models(inputs, config, format, embeds, err) &&
             check_models(&history, inputs, config, err);
    }
    cJSON_Delete(inputs);
    run_history_free(&history);
    return ok;
}
