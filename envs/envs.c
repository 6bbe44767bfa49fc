#include "envs/envs.h"

#include "engine/base/files.h"

#define ROWS_OF EnvOptions
const ConfigRow ENV_ROWS[] = {
    STRING_ROW(name, "env.name", "chores", KEY_FIXED | KEY_VALIDATION,
               "The environment: chores, alfworld, alfworld-official, search, webshop, "
               "scienceworld, python, worker, agent, dataset or openenv."),
    PATH_ROW(data, "env.data", "", KEY_FIXED,
             "The environment's data folder. For ALFWorld, the one that holds json_2.1.1/."),
    INTEGER_ROW(difficulty, "env.difficulty", 1, 1, 4, KEY_FIXED | KEY_VALIDATION,
                "For chores: 2 adds closed containers, 3 chores with two treatments, and 4 four"
                " more treatments."),
    FLAG_ROW(sparse, "env.sparse", false, KEY_FIXED | KEY_VALIDATION,
             "For chores: only a win pays, and no step on the way to it."),
    STRING_ROW(train_split, "env.train_split", "", KEY_FIXED,
               "The split to train on; for search, files with commas between. Empty takes the "
               "environment's own; ALFWorld's is train."),
    STRING_ROW(val_split, "env.val_split", "", KEY_FIXED | KEY_VALIDATION,
               "The split to validate on. Empty takes the environment's own; ALFWorld's is "
               "valid_seen."),
    LIST_ROW(command, "env.command", 0,
             "A worker's program and arguments. Where an environment ships with a worker, "
             "this replaces it. For agent, the agent. With env.class, the interpreter."),
    PATH_ROW(workdir, "env.workdir", ".", 0,
             "The folder that a worker runs in, and that env.class is found from."),
    INTEGER_ROW(
        workers, "env.workers", 0, 0, 1024, 0,
        "Worker processes. 0 is two, and more if your own environment spends its time waiting."),
    NUMBER_ROW(timeout_s, "env.timeout_s", 120, 0.01, 86400, 0,
               "Seconds that a worker or a search may take over one request."),
    STRING_ROW(class_name, "env.class", "", KEY_FIXED | KEY_VALIDATION,
               "For python: FILE.py:NAME or MODULE:NAME of a class, or a Gymnasium id. For agent "
               "and dataset, of a function."),
    STRING_ROW(url, "env.url", "", 0, "For openenv: its server."),
    LIST_ROW(pass_variables, "env.pass_variables", 0,
             "Environment variables that a worker gets although they hold the reflector's "
             "key."),
    LIST_ROW(assignments, "env.options", KEY_FIXED | KEY_VALIDATION,
             "name=value pairs for a worker or a Python class."),
    NESTED_ROWS(search, SEARCH_ROWS),
    PATH_ROW(webshop_code, "webshop.code", "", 0, "Your checkout of WebShop."),
    STRING_ROW(scienceworld_task, "scienceworld.task", "", KEY_FIXED | KEY_VALIDATION,
               "The task whose variations are played, such as find-animal."),
    {0},
};

typedef struct {
    const char *name;
    EnvCreate *create;
    const char *data; /* the default of env.data, in the cache */
    bool is_users_own;
} EnvKind;

static const EnvKind ENVIRONMENTS[] = {
    {.name = "chores", .create = chores_create},
    {.name = "alfworld", .create = alfworld_create},
    {.name = "alfworld-official", .create = alfworld_official_create},
    {.name = "search", .create = search_create, .data = "data/search"},
    {.name = "webshop", .create = shipped_worker_create, .data = "data/webshop"},
    {.name = "scienceworld", .create = shipped_worker_create},
    {.name = "python", .create = python_class_create, .is_users_own = true},
    {.name = "worker", .create = custom_worker_create, .is_users_own = true},
    {.name = "agent", .create = agent_create, .is_users_own = true},
    {.name = "dataset", .create = dataset_create, .is_users_own = true},
    {.name = "openenv", .create = openenv_create, .is_users_own = true},
    {0},
};

/* The last row if the name is unknown. */
static const EnvKind *find_kind(const EnvOptions *options) {
    const EnvKind *kind = ENVIRONMENTS;
    while (kind->name && !text_equal(options->name, kind->name)) kind++;
    return kind;
}

bool env_is_users_own(const EnvOptions *options) { return find_kind(options)->is_users_own; }

char *env_data_folder(const EnvOptions *options) {
    const char *cached = find_kind(options)->data;
    return !*options->data && cached ? path_cache(cached) : alloc_string(options->data);
}

void env_add_file(Strings *paths, const char *workdir, const char *name) {
    AUTO_FREE char *path =
        *name == '/' || !workdir ? path_absolute(name) : path_join(workdir, name);
    if (path_exists(path) && !path_is_folder(path)) strings_add(paths, path);
}

Strings env_list_data(const EnvOptions *options) {
    Strings paths = {0};
    if (*options->data) strings_add(&paths, options->data);
    if (*options->search.corpus) strings_add(&paths, options->search.corpus);
    for (size_t i = 0; i < options->assignments.n; i++) {
        const char *sign = strchr(options->assignments.items[i], '=');
        if (!sign) continue;
        AUTO_JSON cJSON *parsed = cJSON_Parse(sign + 1); /* as a worker reads it */
        env_add_file(&paths, options->workdir,
                     cJSON_IsString(parsed) ? parsed->valuestring : sign + 1);
    }
    return paths;
}

bool env_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                Error *err) {
    *out = NULL;
    const EnvKind *kind = find_kind(options);
    if (kind->name) {
        if (!kind->create(out, options, run, loop, err)) return false;
        (*out)->is_users_own = kind->is_users_own;
        return true;
    }

    AUTO_FREE Text known = {0};
    for (kind = ENVIRONMENTS; kind->name; kind++)
        text_addf(&known, "%s%s", known.n ? ", " : "", kind->name);
    error_write(err, "env.name: unknown environment \"%s\"; the known ones are %s", options->name,
                known.items);
    return false;
}
