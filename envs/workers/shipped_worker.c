#include "envs/workers/shipped_worker.h"

#include "engine/base/files.h"
#include "envs/workers/worker_pool.h"

bool shipped_worker_find(Strings *command, const char *name, const char *env_name, Error *err) {
    char *interpreter = text_format("%s/bin/python", name);
    char *resource = text_format("envs/workers/%s_worker.py", name);
    char *python = path_cache(interpreter), *script = path_resource(resource, err);
    VEC_PUSH(command, python);
    VEC_PUSH(command, script);
    free(resource);
    free(interpreter);
    if (!script) return false;
    if (path_exists(python)) return true;
    error_write(err, "%s is not installed (no %s)", env_name, python);
    return error_suggest_tool(err, "setup-env", env_name);
}

bool shipped_worker_create(Env **out, const EnvOptions *options, const RunInfo *run,
                           const char *name, const char *data, uv_loop_t *loop, Error *err) {
    *out = NULL;
    if (options->command.n > 0)
        return worker_pool_create(out, options, run, &options->command, data, loop, err);
    Strings command = {0};
    bool ok = shipped_worker_find(&command, name, options->name, err) &&
              worker_pool_create(out, options, run, &command, data, loop, err);
    strings_free(&command);
    return ok;
}

bool webshop_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                    Error *err) {
    char *data = *options->data ? alloc_string(options->data) : path_cache("data/webshop");
    bool ok = shipped_worker_create(out, options, run, "webshop", data, loop, err);
    free(data);
    return ok;
}

bool scienceworld_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                         Error *err) {
    return shipped_worker_create(out, options, run, "scienceworld", options->data, loop, err);
}

/* A shipped example is found from any folder, unless env.workdir has a file of that name. */
static char *locate_class(const EnvOptions *options) {
    const char *given = options->class_name, *name = strrchr(given, ':');
    if (!name || !text_starts_with(given, "envs/examples/")) return alloc_string(given);
    char *file = text_format("%.*s", (int)(name - given), given);
    char *shipped = folder_has(options->workdir, file) ? NULL : path_resource(file, &(Error){0});
    char *located = text_format("%s%s", shipped ? shipped : file, name);
    free(shipped);
    free(file);
    return located;
}

bool python_class_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                         Error *err) {
    *out = NULL;
    if (!*options->class_name)
        return error_set(err, "env.name=python needs env.class: FILE.py:NAME or MODULE:NAME of a "
                              "class, or a Gymnasium id");
    char *script = path_resource("envs/workers/python_worker.py", err);
    if (!script) return false;
    Strings command = {0};
    for (size_t i = 0; i < options->command.n; i++)
        strings_add(&command, options->command.items[i]);
    if (command.n == 0) strings_add(&command, "python3");
    VEC_PUSH(&command, script);
    EnvOptions located = *options;
    located.class_name = locate_class(options);
    bool ok = worker_pool_create(out, &located, run, &command, options->data, loop, err);
    free(located.class_name);
    strings_free(&command);
    return ok;
}
