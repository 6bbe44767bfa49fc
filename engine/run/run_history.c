#include "engine/run/run_history.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/files.h"
#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "engine/base/secret.h"
#include "engine/model/digest.h"
#include "engine/model/formats/hub.h"
#include "engine/run/run_config.h"
#include "engine/run/run_folder.h"

/* Digests of a run's inputs */

#define INPUT_POLICY "digest/model"
#define INPUT_EMBEDDER "digest/embedder"
#define INPUT_CODE "digest/environment.code"
#define INPUT_DATA "digest/environment.data"
#define INPUT_HOOK "digest/hook.code"
#define INPUT_TRAIN_TASKS "digest/environment.train_tasks"
#define INPUT_VALIDATION_TASKS "digest/environment.validation_tasks"
#define INPUT_N_VALIDATION_TASKS "count/validation_tasks"

/* A start must not wait for a corpus of 60 GB, or for 30,000 games on a shared file system. So only
 * so many files are read, each only so far, and of the rest the names and sizes count. */
enum { MAX_READ_FILES = 256, MAX_READ_BYTES = 256 << 20, MAX_DEPTH = 8 };

static void add_digest(cJSON *inputs, const char *key, uint64_t digest) {
    AUTO_FREE char *text = text_format("%016" PRIx64, digest);
    cJSON_AddStringToObject(inputs, key, text);
}

static bool add_model(cJSON *inputs, const char *prefix, const char *model, const char *chat_format,
                      Error *err) {
    ModelDigest digest;
    if (!model_digest(&digest, model, chat_format, err)) return false;
    const char *names[] = {"weights", "config", "tokenizer"};
    uint64_t values[] = {digest.weights, digest.config, digest.tokenizer};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        AUTO_FREE char *key = text_format("%s.%s", prefix, names[i]);
        add_digest(inputs, key, values[i]);
    }
    return true;
}

/* Adds members below INPUT_POLICY and, if there is an `embedder`, INPUT_EMBEDDER. Reads all the
 * weights. */
static bool add_models(cJSON *inputs, const char *policy, const char *chat_format,
                       const char *embedder, Error *err) {
    return add_model(inputs, INPUT_POLICY, policy, chat_format, err) &&
           (!embedder || add_model(inputs, INPUT_EMBEDDER, embedder, NULL, err));
}

typedef struct {
    const char *index;
    uint64_t digest;
    int n_files;
} Walk;

static bool add_contents(Walk *walk, const char *path, Error *err) {
    FILE *file = fopen(path, "rbe");
    char block[1 << 16];
    for (size_t n_read = 0, n = 0;
         file && n_read < MAX_READ_BYTES && (n = fread(block, 1, sizeof block, file)) > 0;
         n_read += n, heartbeat())
        walk->digest = rng_derive_bytes(walk->digest, block, n);
    bool ok = (file ? !ferror(file) : errno == EACCES) ||
              error_set(err, "cannot read %s: %s", path, strerror(errno));
    if (file) fclose(file);
    return ok;
}

/* What a job itself leaves in a folder of data, as when that is the working folder. */
static bool is_output(const char *path, const char *index) {
    return text_ends_with(path, "/__pycache__") || text_ends_with(path, ".log") ||
           text_ends_with(path, ".out") || text_ends_with(path, ".err") ||
           text_equal(path, index) || (path_is_folder(path) && folder_has(path, RUN_LOCK_FILE));
}

/* `name` is the path from where the walk began, so that the whole may move. What this user may not
 * read, the environment has not read either. */
static bool add_path(Walk *walk, const char *path, const char *name, int depth, Error *err) {
    struct stat status;
    heartbeat();
    if (stat(path, &status) != 0)
        return errno == ENOENT || errno == ELOOP || errno == EACCES ||
               error_set(err, "cannot read %s: %s", path, strerror(errno));
    if (S_ISREG(status.st_mode)) {
        walk->digest = rng_derive(rng_derive_text(walk->digest, name), (uint64_t)status.st_size);
        return ++walk->n_files > MAX_READ_FILES || add_contents(walk, path, err);
    }
    AUTO(strings_free) Strings names = {0};
    bool ok = !S_ISDIR(status.st_mode) || depth == MAX_DEPTH || access(path, R_OK) != 0 ||
              folder_list(&names, path, err);
    for (size_t i = 0; ok && i < names.n; i++) {
        AUTO_FREE char *inner = path_join(path, names.items[i]),
                       *label = path_join(name, names.items[i]);
        ok = is_output(inner, walk->index) || add_path(walk, inner, label, depth + 1, err);
    }
    return ok;
}

static bool add_paths(cJSON *inputs, const char *key, const char *const *paths, const char *index,
                      Error *err) {
    Walk walk = {.index = index};
    for (; paths && *paths; paths++)
        if (**paths && !add_path(&walk, *paths, "", 0, err)) return false;
    add_digest(inputs, key, walk.digest);
    return true;
}

static void add_tasks(cJSON *inputs, const char *key, Env *env, const Strings *tasks) {
    uint64_t digest = 0;
    for (size_t i = 0; i < tasks->n; i++) {
        const char *content = env->task_content ? env->task_content(env, tasks->items[i]) : NULL;
        digest = rng_derive_text(rng_derive_text(digest, tasks->items[i]), content ? content : "");
    }
    if (tasks->n) add_digest(inputs, key, digest);
}

/* Its data, less what the job itself writes, for the caller to free. */
static Strings list_data(const EnvInputs *environment) {
    Strings paths = {0};
    for (size_t i = 0; i < environment->data->n; i++) {
        const char *path = environment->data->items[i];
        if (path_is_folder(path) || !is_output(path, environment->index)) strings_add(&paths, path);
    }
    return paths;
}

/* As far as there is an environment that has listed its tasks. */
static bool add_environment(cJSON *inputs, const EnvInputs *environment, Error *err) {
    if (!environment->train_tasks->n) return true;
    add_tasks(inputs, INPUT_TRAIN_TASKS, environment->env, environment->train_tasks);
    add_tasks(inputs, INPUT_VALIDATION_TASKS, environment->env, environment->validation_tasks);
    if (environment->validation_tasks->n)
        cJSON_AddNumberToObject(inputs, INPUT_N_VALIDATION_TASKS,
                                (double)environment->validation_tasks->n);
    AUTO(strings_free) Strings data = list_data(environment);
    VEC_PUSH(&data, NULL);
    return (!environment->hook_sources ||
            add_paths(inputs, INPUT_HOOK, environment->hook_sources, environment->index, err)) &&
           add_paths(inputs, INPUT_CODE, environment->env->sources, environment->index, err) &&
           add_paths(inputs, INPUT_DATA, (const char *const *)data.items, environment->index, err);
}

/* The history */

static bool add_line(void *lines, const cJSON *json, size_t line, Error *err) {
    (void)line;
    cJSON_AddItemToArray(lines, cJSON_Duplicate(json, true));
    return json_is_integer(json_get(json, "step"), 0, INT_MAX) || error_set(err, "it has no step");
}

bool run_history_read(RunHistory *history, Config config, const char *run_dir, Error *err) {
    *history = (RunHistory){.config = config, .lines = cJSON_CreateArray()};
    AUTO_FREE char *path = path_join(run_dir, RUN_HISTORY_FILE);
    AUTO_FREE Text text = {0};
    return file_read_optional(&text, run_dir, RUN_HISTORY_FILE, JSON_MAX_FILE_BYTES, err) &&
           json_lines_parse(&text, path, add_line, history->lines, err);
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
    AUTO_FREE char *text = json_print(value, false);
    return rng_derive_text(rng_derive_text(0, key), text);
}

static cJSON *flatten(Config config) {
    cJSON *flat = config_to_flat_json(config);
    cJSON_DeleteItemFromObject(flat, "run.dir");
    AUTO_JSON cJSON *options =
        cJSON_DetachItemFromObject(flat, "env.options"); /* may hold a password */
    add_digest(flat, "env.options", digest_value("env.options", options));
    secret_hide_keys(flat, config_text(config, "api.key_env"));
    return flat;
}

static cJSON *begin_line(RunHistory *history, int step) {
    cJSON *line = json_add_object(history->lines);
    cJSON_AddNumberToObject(line, "step", step);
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

static bool check_models(const RunHistory *history, const cJSON *inputs, Error *err) {
    for (const cJSON *input = inputs->child; input; input = input->next) {
        const char *key = text_starts_with(input->string, INPUT_POLICY)     ? "model"
                          : text_starts_with(input->string, INPUT_EMBEDDER) ? "skills.embedder"
                                                                            : NULL;
        if (key && has_changed(history, input))
            return error_set(err,
                             "%s is not the model that this run was trained with, going by its "
                             "%s; check the key %s",
                             config_text(history->config, key), strchr(input->string, '.') + 1,
                             key);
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
    AUTO_JSON cJSON *now = flatten(config), *before = flatten(stored);
    bool ok = add_models(now, config_text(config, "model"), config_text(config, "chat.format"),
                         embeds ? config_text(config, "skills.embedder") : NULL, err) &&
              add_environment(now, environment, err) &&
              (next_step == 0 || check_models(history, now, err));
    if (ok) {
        fill_in(history, before);
        fill_in(history, now);
        add_changes(history, now, next_step);
    }
    return ok;
}

static const cJSON *first_change(const RunHistory *history) {
    return history->changes ? history->changes->child->next : NULL; /* after "step" */
}

static void name_files(Text *what, const char *const *paths) {
    for (const char *const *path = paths; path && *path; path++)
        text_addf(what, "%s%s", path == paths ? " in " : " or ", *path);
}

/* Returns whether the change is one of the environment's or the hook's. */
static bool warn_of_environment(const cJSON *change, const EnvInputs *environment) {
    AUTO_FREE Text what = {0};
    bool is_hook = text_equal(change->string, INPUT_HOOK);
    if (is_hook || text_equal(change->string, INPUT_CODE)) {
        text_add(&what, "code");
        name_files(&what, is_hook ? environment->hook_sources : environment->env->sources);
    } else if (text_equal(change->string, INPUT_DATA)) {
        AUTO(strings_free) Strings paths = list_data(environment);
        text_add(&what, "data");
        for (size_t i = 0; i < paths.n; i++)
            text_addf(&what, "%s%s", i ? " or " : " in ", paths.items[i]);
    } else if (text_equal(change->string, INPUT_TRAIN_TASKS)) {
        text_add(&what, "list of training tasks");
    } else if (text_equal(change->string, INPUT_VALIDATION_TASKS)) {
        text_add(&what, "list of validation tasks");
    }
    bool warns = what.n > 0;
    if (warns)
        log_warning("the %s's %s has changed since this run last started",
                    is_hook ? "hook" : "environment", what.items);
    return warns;
}

bool run_history_check_finished(const RunHistory *history, const EnvInputs *environment, int step,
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

bool run_history_has_changed(const RunHistory *history, const char *key) {
    return json_get(history->changes, key) != NULL;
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

Text run_history_print(const RunHistory *history) {
    Text text = {0};
    for (const cJSON *line = history->lines->child; line; line = line->next)
        json_add_line(&text, line);
    return text;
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
    AUTO(run_history_free) RunHistory history;
    AUTO_JSON cJSON *inputs = cJSON_CreateObject();
    bool ok = run_history_read(&history, config, run_dir, err);
    if (ok && history.lines->child) {
        /* The chat format is the user's to change, but the model's own template is not. */
        const char *format =
            last_string(&history, "chat.format", config_text(config, "chat.format"));
        const char *embedder = config_text(config, "skills.embedder");
        AUTO_FREE char *folder = hub_locate(embedder, &(Error){0});
        bool embeds = folder && value_at(&history, INPUT_EMBEDDER ".weights", INT_MAX) &&
                      text_equal(last_string(&history, "skills.embedder", ""), embedder);
        ok = add_models(inputs, config_text(config, "model"), format, embeds ? embedder : NULL,
                        err) &&
             check_models(&history, inputs, err);
    }
    return ok;
}
