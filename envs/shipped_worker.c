#include "envs/shipped_worker.h"

#include "engine/base/files.h"
#include "envs/worker_pool.h"

static bool find_command(Strings *command, const char *name, Error *err) {
    char *interpreter = text_format("%s/bin/python", name);
    char *resource = text_format("envs/workers/%s_worker.py", name);
    char *python = path_cache(interpreter), *script = path_resource(resource, err);
    VEC_PUSH(command, python);
    VEC_PUSH(command, script);
    free(resource);
    free(interpreter);
    return script && (path_exists(python) ||
                      error_set(err, "%s is not installed (no %s): run `tools/setup-env %s`", name,
                                python, name));
}

bool shipped_worker_create(Env **out, const Settings *settings, const char *name, const char *data,
                           uv_loop_t *loop, Error *err) {
    *out = NULL;
    if (settings->env_command.n > 0)
        return worker_pool_create(out, settings, &settings->env_command, data, loop, err);
    Strings command = {0};
    bool ok = find_command(&command, name, err) &&
              worker_pool_create(out, settings, &command, data, loop, err);
    strings_free(&command);
    return ok;
}
