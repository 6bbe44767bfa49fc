#include "engine/run/inputs.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/files.h"
#include "engine/base/heartbeat.h"
#include "engine/base/rng.h"
#include "engine/model/digest.h"
#include "engine/run/run_folder.h"

/* A start must not wait for a corpus of 60 GB, or for 30,000 games on a shared file system. So only
 * so many files are read, each only so far, and of the rest the names and sizes count. */
enum { MAX_READ_FILES = 256, MAX_READ_BYTES = 256 << 20, MAX_DEPTH = 8 };

void inputs_add_digest(cJSON *inputs, const char *key, uint64_t digest) {
    char *text = text_format("%016" PRIx64, digest);
    cJSON_AddStringToObject(inputs, key, text);
    free(text);
}

static bool add_model(cJSON *inputs, const char *prefix, const char *model, const char *chat_format,
                      Error *err) {
    ModelDigest digest;
    if (!model_digest(&digest, model, chat_format, err)) return false;
    const char *names[] = {"weights", "config", "tokenizer"};
    uint64_t values[] = {digest.weights, digest.config, digest.tokenizer};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char *key = text_format("%s.%s", prefix, names[i]);
        inputs_add_digest(inputs, key, values[i]);
        free(key);
    }
    return true;
}

bool inputs_add_models(cJSON *inputs, Config config, const char *chat_format, bool embeds,
                       Error *err) {
    return add_model(inputs, INPUT_POLICY, config_text(config, "model"), chat_format, err) &&
           (!embeds ||
            add_model(inputs, INPUT_EMBEDDER, config_text(config, "skills.embedder"), NULL, err));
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
    Strings names = {0};
    bool ok = !S_ISDIR(status.st_mode) || depth == MAX_DEPTH || access(path, R_OK) != 0 ||
              folder_list(&names, path, err);
    for (size_t i = 0; ok && i < names.n; i++) {
        char *inner = path_join(path, names.items[i]), *label = path_join(name, names.items[i]);
        ok = is_output(inner, walk->index) || add_path(walk, inner, label, depth + 1, err);
        free(label);
        free(inner);
    }
    strings_free(&names);
    return ok;
}

static bool add_paths(cJSON *inputs, const char *key, const char *const *paths, const char *index,
                      Error *err) {
    Walk walk = {.index = index};
    for (; paths && *paths; paths++)
        if (**paths && !add_path(&walk, *paths, "", 0, err)) return false;
    inputs_add_digest(inputs, key, walk.digest);
    return true;
}

static void add_tasks(cJSON *inputs, const char *key, Env *env, const Strings *tasks) {
    uint64_t digest = 0;
    for (size_t i = 0; i < tasks->n; i++) {
        const char *content = env->task_content ? env->task_content(env, tasks->items[i]) : NULL;
        digest = rng_derive_text(rng_derive_text(digest, tasks->items[i]), content ? content : "");
    }
    if (tasks->n) inputs_add_digest(inputs, key, digest);
}

Strings inputs_list_data(const EnvInputs *environment) {
    Strings paths = {0};
    for (size_t i = 0; i < environment->data->n; i++) {
        const char *path = environment->data->items[i];
        if (path_is_folder(path) || !is_output(path, environment->index)) strings_add(&paths, path);
    }
    return paths;
}

bool inputs_add_environment(cJSON *inputs, const EnvInputs *environment, Error *err) {

    if (!environment->train_tasks->n) return true;
    add_tasks(inputs, INPUT_TRAIN_TASKS, environment->env, environment->train_tasks);
    add_tasks(inputs, INPUT_VALIDATION_TASKS, environment->env, environment->validation_tasks);
    if (environment->validation_tasks->n)
        cJSON_AddNumberToObject(inputs, INPUT_N_VALIDATION_TASKS,
                                (double)environment->validation_tasks->n);
    Strings data = inputs_list_data(environment);
    VEC_PUSH(&data, NULL);
    bool ok =
        add_paths(inputs, INPUT_CODE, environment->env->sources, environment->index, err) &&
        add_paths(inputs, INPUT_DATA, (const char *const *)data.items, environment->index, err);
    strings_free(&data);
    return ok;
}
