#include "envs/workers/launch.h"

#include "engine/base/files.h"
#include "engine/base/script.h"
#include "envs/workers/worker_pool.h"

bool shipped_worker_find(Strings *command, const char *name, const char *env_name, Error *err) {
    AUTO_FREE char *interpreter = text_format("%s/bin/python", name);
    AUTO_FREE char *resource = text_format("envs/%s/%s_worker.py", name, name);
    char *python = path_cache(interpreter), *script = path_resource(resource, err);
    VEC_PUSH(command, python);
    VEC_PUSH(command, script);
    if (!script) return false;
    if (path_exists(python)) return true;
    error_write(err, "%s is not installed (no %s)", env_name, python);
    return error_suggest_tool(err, "setup-env", env_name);
}

bool shipped_worker_start(Env **out, const EnvOptions *options, const RunInfo *run,
                          const char *name, const char *data, uv_loop_t *loop, Error *err) {
    *out = NULL;
    bool is_replaced = options->command.n > 0;
    AUTO_FREE char *library = path_resource("envs/workers", err);
    AUTO(strings_free) Strings shipped = {0};
    WorkerLaunch launch = {.command = is_replaced ? &options->command : &shipped,
                           .data = data,
                           .class_name = options->class_name,
                           .workdir = is_replaced ? options->workdir : NULL,
                           .python_path = library};
    return library && (is_replaced || shipped_worker_find(&shipped, name, options->name, err)) &&
           worker_pool_create(out, options, run, &launch, loop, err);
}

bool shipped_worker_create(Env **out, const EnvOptions *options, const RunInfo *run,
                           uv_loop_t *loop, Error *err) {
    AUTO_FREE char *data = env_data_folder(options);
    return shipped_worker_start(out, options, run, options->name, data, loop, err);
}

bool custom_worker_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                          Error *err) {
    *out = NULL;
    if (options->command.n == 0)
        return error_set(err, "env.name=worker needs env.command, a program and its arguments, "
                              "such as [\"python3\", \"my_worker.py\"]");
    WorkerLaunch launch = {&options->command, options->data, options->class_name, options->workdir,
                           NULL};
    return worker_pool_create(out, options, run, &launch, loop, err);
}

/* A shipped example is found from any folder, unless env.workdir has a file of that name. */
static char *locate_class(const EnvOptions *options) {
    const char *given = options->class_name, *name = strrchr(given, ':');
    if (!name || !text_starts_with(given, "envs/examples/")) return alloc_string(given);
    AUTO_FREE char *file = text_format("%.*s", (int)(name - given), given);
    AUTO_FREE char *shipped =
        folder_has(options->workdir, file) ? NULL : path_resource(file, &(Error){0});
    return text_format("%s%s", shipped ? shipped : file, name);
}

/* A shipped script, in the user's own Python. */
static bool start_script(Env **out, const char *name, const EnvOptions *options, const RunInfo *run,
                         uv_loop_t *loop, Error *err) {
    char *script = path_resource(name, err);
    if (!script) return false;
    AUTO(strings_free) Strings command = {0};
    for (size_t i = 0; i < options->command.n; i++)
        strings_add(&command, options->command.items[i]);
    if (command.n == 0) strings_add(&command, script_python());
    VEC_PUSH(&command, script);
    AUTO_FREE char *class_name = locate_class(options);
    WorkerLaunch launch = {&command, options->data, class_name, options->workdir, NULL};
    return worker_pool_create(out, options, run, &launch, loop, err);
}

bool python_class_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                         Error *err) {
    *out = NULL;
    if (!*options->class_name)
        return error_set(err, "env.name=python needs env.class: FILE.py:NAME or MODULE:NAME of a "
                              "class, or a Gymnasium id");
    return start_script(out, "envs/workers/python_worker.py", options, run, loop, err);
}

bool openenv_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                    Error *err) {
    *out = NULL;
    if (!text_starts_with(options->url, "http://") && !text_starts_with(options->url, "https://"))
        return error_set(err, "env.name=openenv needs env.url, such as http://127.0.0.1:8000");
    return start_script(out, "envs/workers/openenv_worker.py", options, run, loop, err);
}
