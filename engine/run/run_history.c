#include "engine/run/run_history.h"

#include <limits.h>
#include <math.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "engine/base/secret.h"
#include "engine/model/hub.h"
#include "engine/run/inputs.h"
#include "engine/run/run_folder.h"
#include "engine/run/run_guard.h"

/* clang-format off */
static const char *const TRAINING_KEYS[] = {
    "precision", "train.", "sft.", "rollout.", "skills.", "tips.", "novelty.", "off_policy.",
    "api.model", "api.max_tokens", "api.schema", NULL};
/* These change only by moving. */
static const char *const PLACE_KEYS[] = {"skills.init", "skills.embedder", "sft.data", NULL};
/* With the number of tasks, these decide what a validation measures. */
static const char *const VALIDATION_KEYS[] = {
    "seed", "chat.", "eval.temperature", "env.name", "env.max_turns", "env.difficulty",
    "env.val_split", "env.class", "env.options", "search.passages", "scienceworld.task",
    "rollout.response", "rollout.constrain", "rollout.fold_actions", "rollout.history",
    "rollout.window", "rollout.show_actions", "rollout.max_prompt_tokens",
    "rollout.max_response_tokens", "skills.min_similarity", "skills.candidates", "skills.top_k",
    "skills.similarity_weight", "skills.ucb", "tips.min_similarity", "tips.top_k",
    INPUT_CODE, INPUT_DATA, INPUT_VALIDATION_TASKS, NULL};
/* clang-format on */

static bool add_line(RunHistory *history, const char *line, size_t n_bytes, Error *err) {
    cJSON *json = NULL;
    if (!json_parse(&json, line, n_bytes, err)) return false;
    cJSON_AddItemToArray(history->lines, json);
    return json_is_integer(json_get(json, "step"), 0, INT_MAX) || error_set(err, "it has no step");
}

bool run_history_read(RunHistory *history, const char *run_dir, Error *err) {
    *history = (RunHistory){.lines = cJSON_CreateArray()};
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

static void add_setting(cJSON *flat, const char *key, const cJSON *value) {
    if (text_equal(key, "env.options")) /* which may hold a password */
        inputs_add_digest(flat, key, digest_value(key, value));
    else if (!text_equal(key, "run.dir") && !text_equal(key, "version"))
        cJSON_AddItemToObject(flat, key, cJSON_Duplicate(value, true));
}

static cJSON *flatten(const Settings *settings) {
    cJSON *nested = settings_to_json(settings), *flat = cJSON_CreateObject();
    for (const cJSON *item = nested->child; item; item = item->next) {
        if (!cJSON_IsObject(item)) {
            add_setting(flat, item->string, item);
            continue;
        }
        for (const cJSON *member = item->child; member; member = member->next) {
            char *key = text_format("%s.%s", item->string, member->string);
            add_setting(flat, key, member);
            free(key);
        }
    }
    cJSON_Delete(nested);
    secret_hide_keys(flat, settings);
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

static bool check_models(const RunHistory *history, const cJSON *inputs, const Settings *settings,
                         Error *err) {
    for (const cJSON *input = inputs->child; input; input = input->next) {
        bool is_policy = text_starts_with(input->string, INPUT_POLICY);
        if ((is_policy || text_starts_with(input->string, INPUT_EMBEDDER)) &&
            has_changed(history, input))
            return error_set(err,
                             "%s is not the model that this run was trained with, going by its "
                             "%s; check the key %s",
                             is_policy ? settings->model : settings->skills_embedder,
                             strchr(input->string, '.') + 1,
                             is_policy ? "model" : "skills.embedder");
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

bool run_history_add_start(RunHistory *history, const RolloutContext *context,
                           const Settings *settings, const Settings *stored, int next_step,
                           Error *err) {
    if (!history->lines) history->lines = cJSON_CreateArray();
    cJSON *now = flatten(settings), *before = flatten(stored ? stored : settings);
    bool ok = inputs_add_models(now, settings, context->engine->embedder != NULL, err) &&
              inputs_add_environment(now, context, err) &&
              (next_step == 0 || check_models(history, now, settings, err));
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
static bool warn_of_environment(const cJSON *change, const RolloutContext *context) {
    const Settings *settings = context->settings;
    Text what = {0};
    if (text_equal(change->string, INPUT_CODE)) {
        text_add(&what, "code");
        for (const char *const *path = context->env->sources; path && *path; path++)
            text_addf(&what, "%s%s", path == context->env->sources ? " in " : " or ", *path);
    } else if (text_equal(change->string, INPUT_DATA)) {
        Strings paths = inputs_list_data(settings);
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

bool run_history_check_idle(const RunHistory *history, const RolloutContext *context, int step,
                            Error *err) {
    const Settings *settings = context->settings;
    for (const cJSON *item = history->lines->child->child; item; item = item->next) {
        const char *key = item->string;
        if (text_equal(key, "step") || run_key_is_among(key, PLACE_KEYS) ||
            cJSON_Compare(value_at(history, key, step), value_at(history, key, INT_MAX), true))
            continue;
        if (run_key_is_among(key, TRAINING_KEYS))
            return error_set(err,
                             "%s has finished with another %s, so this would train nothing: give "
                             "it its own run.dir or, with `train`, more run.steps",
                             settings->run_dir, key);
        if (text_starts_with(key, "eval."))
            log_warning("%s has no effect, as no step is left: `twinroll eval` validates again",
                        key);
        warn_of_environment(item, context);
    }
    return true;
}

void run_history_announce(const RunHistory *history, const RolloutContext *context) {
    for (const cJSON *change = first_change(history); change; change = change->next)
        if (!warn_of_environment(change, context) &&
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

uint64_t run_history_validation_digest(const RunHistory *history, int step) {
    const cJSON *first = cJSON_GetArrayItem(history->lines, 0);
    if (!first) return 0;
    double n_tasks = fmin(cJSON_GetNumberValue(value_at(history, "eval.tasks", step)),
                          cJSON_GetNumberValue(value_at(history, INPUT_N_VALIDATION_TASKS, step)));
    uint64_t digest = rng_derive_bytes(0, &n_tasks, sizeof n_tasks);
    for (const cJSON *item = first->child; item; item = item->next) {
        const cJSON *value = value_at(history, item->string, step);
        if (value && run_key_is_among(item->string, VALIDATION_KEYS))
            digest += digest_value(item->string, value);
    }
    return digest;
}

static const char *last_string(const RunHistory *history, const char *key, const char *fallback) {
    const char *string = cJSON_GetStringValue(value_at(history, key, INT_MAX));
    return string ? string : fallback;
}

bool run_history_check_models(const char *run_dir, const Settings *settings, Error *err) {
    RunHistory history;
    cJSON *inputs = cJSON_CreateObject();
    bool ok = run_history_read(&history, run_dir, err);
    if (ok && history.lines->child) {
        /* The chat format is the user's to change, but the model's own template is not. */
        Settings trained = *settings; /* borrows */
        trained.chat_format = (char *)last_string(&history, "chat.format", settings->chat_format);
        char *embedder = hub_locate(settings->skills_embedder, &(Error){0});
        bool embeds =
            embedder && value_at(&history, INPUT_EMBEDDER ".weights", INT_MAX) &&
            text_equal(last_string(&history, "skills.embedder", ""), settings->skills_embedder);
        free(embedder);
        ok = inputs_add_models(inputs, &trained, embeds, err) &&
             check_models(&history, inputs, settings, err);
    }
    cJSON_Delete(inputs);
    run_history_free(&history);
    return ok;
}
