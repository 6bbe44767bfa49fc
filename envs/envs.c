#include "envs/envs.h"

#include "engine/base/files.h"
#include "envs/alfworld/alfworld.h"
#include "envs/chores/chores.h"
#include "envs/search/search.h"
#include "envs/workers/shipped_worker.h"
#include "envs/workers/worker_pool.h"

#define ROWS_OF EnvOptions
const ConfigRow ENV_ROWS[] = {
    STRING_ROW(name, "env.name", "chores", KEY_FIXED | KEY_VALIDATION,
               "The environment: chores, alfworld, alfworld-official, search, webshop, "
               "scienceworld, python or worker."),
    PATH_ROW(data, "env.data", "", KEY_FIXED,
             "The environment's data folder. For ALFWorld, the one that holds json_2.1.1/."),
    INTEGER_ROW(difficulty, "env.difficulty", 1, 1, 4, KEY_FIXED | KEY_VALIDATION,
                "For chores: 2 adds closed containers, 3 chores with two treatments, and 4 four"
                " more treatments."),
    STRING_ROW(train_split, "env.train_split", "", KEY_FIXED,
               "The split to train on; for search, files with commas between. Empty takes the "
               "environment's own; ALFWorld's is train."),
    STRING_ROW(val_split, "env.val_split", "", KEY_FIXED | KEY_VALIDATION,
               "The split to validate on. Empty takes the environment's own; ALFWorld's is "
               "valid_seen."),
    LIST_ROW(command, "env.command", 0,
             "A worker's program and arguments. Where an environment ships with a worker, "
             "this replaces it. For python, the interpreter."),
    PATH_ROW(workdir, "env.workdir", ".", 0,
             "The folder that a worker runs in, and that env.class is found from."),
    INTEGER_ROW(workers, "env.workers", 2, 1, 1024, 0, "Worker processes."),
    NUMBER_ROW(timeout_s, "env.timeout_s", 120, 0.01, 86400, 0,
               "Seconds that a worker or a search may take over one request."),
    STRING_ROW(class_name, "env.class", "", KEY_FIXED | KEY_VALIDATION,
               "For python: FILE.py:NAME or MODULE:NAME of a class, or a Gymnasium id."),
    LIST_ROW(pass_variables, "env.pass_variables", 0,
             "Environment variables that a worker gets although they hold the reflector's "
             "key."),
    LIST_ROW(assignments, "env.options", KEY_FIXED | KEY_VALIDATION,
             "name=value pairs for a worker or a Python class."),
    PATH_ROW(search_corpus, "search.corpus", "", KEY_FIXED,
             "The passages. Empty takes corpus.jsonl or corpus.jsonl.gz in env.data."),
    PATH_ROW(search_index, "search.index", "", 0,
             "The folder for the corpus's index. Empty takes twinroll's cache."),
    STRING_ROW(search_url, "search.url", "", 0,
               "A Search-R1 retrieval server to ask in place of the corpus."),
    INTEGER_ROW(search_passages, "search.passages", 3, 1, 100, KEY_FIXED | KEY_VALIDATION,
                "Passages that a search returns."),
    INTEGER_ROW(search_retries, "search.retries", 3, 0, 100, 0,
                "Further tries after the server fails or times out."),
    PATH_ROW(webshop_code, "webshop.code", "", 0, "Your checkout of WebShop."),
    STRING_ROW(scienceworld_task, "scienceworld.task", "", KEY_FIXED | KEY_VALIDATION,
               "The task whose variations are played, such as find-animal."),
    {0},
};
#undef ROWS_OF

static const struct {
    const char *name;
    bool (*create)(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                   Error *err);
    bool is_users_own;
} ENVIRONMENTS[] = {
    {"chores", chores_create, false},
    {"alfworld", alfworld_create, false},
    {"alfworld-official", alfworld_official_create, false},
    {"search", search_create, false},
    {"webshop", webshop_create, false},
    {"scienceworld", scienceworld_create, false},
    {"python", python_class_create, true},
    {"worker", worker_pool_create_custom, true},
};

static size_t find_environment(const EnvOptions *options) {
    size_t i = 0;
    while (i < COUNT_OF(ENVIRONMENTS) && !text_equal(options->name, ENVIRONMENTS[i].name)) i++;
    return i;
}

bool env_is_users_own(const EnvOptions *options) {
    size_t i = find_environment(options);
    return i < COUNT_OF(ENVIRONMENTS) && ENVIRONMENTS[i].is_users_own;
}

Strings env_list_data(const EnvOptions *options) {
    Strings paths = {0};
    if (*options->data) strings_add(&paths, options->data);
    if (*options->search_corpus) strings_add(&paths, options->search_corpus);
    for (size_t i = 0; i < options->assignments.n; i++) {
        const char *sign = strchr(options->assignments.items[i], '=');
        if (!sign) continue;
        cJSON *parsed = cJSON_Parse(sign + 1); /* as a worker reads it */
        const char *name = cJSON_IsString(parsed) ? parsed->valuestring : sign + 1;
        char *path = *name == '/' ? alloc_string(name) : path_join(options->workdir, name);
        if (path_exists(path) && !path_is_folder(path)) strings_add(&paths, path);
        free(path);
        cJSON_Delete(parsed);
    }
    return paths;
}

bool env_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                Error *err) {
    *out = NULL;
    size_t found = find_environment(options);
    if (found < COUNT_OF(ENVIRONMENTS)) {
        if (!ENVIRONMENTS[found].create(out, options, run, loop, err)) return false;
        (*out)->is_users_own = ENVIRONMENTS[found].is_users_own;
        return true;
    }

    Text known = {0};
    for (size_t i = 0; i < COUNT_OF(ENVIRONMENTS); i++)
        text_addf(&known, "%s%s", i ? ", " : "", ENVIRONMENTS[i].name);
    error_write(err, "env.name: unknown environment \"%s\"; the known ones are %s", options->name,
                known.items);
    VEC_FREE(&known);
    return false;
}
