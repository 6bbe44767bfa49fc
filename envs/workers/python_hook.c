#include "envs/workers/python_hook.h"

#include <inttypes.h>

#include "engine/base/files.h"
#include "engine/base/script.h"
#include "engine/base/secret.h"
#include "envs/workers/variables.h"
#include "envs/workers/worker.h"

#define ROWS_OF HookOptions
const ConfigRow HOOK_ROWS[] = {
    STRING_ROW(advantage, "hook.advantage", "", KEY_TRAINING,
               "FILE.py:FUNCTION, found from env.workdir, that replaces each group's advantages."),
    STRING_ROW(python, "hook.python", "", 0,
               "The interpreter that runs it. Empty takes $TWINROLL_PYTHON, or python3."),
    NUMBER_ROW(timeout_s, "hook.timeout_s", 120, 0.01, 86400, 0,
               "Seconds that it may take to load, and over one group."),
    {0},
};

typedef struct {
    Hook hook;
    uv_loop_t *loop;
    Worker *worker;
    Strings command, variables, keys, sources;
    cJSON *settings;
} PythonHook;

typedef struct {
    cJSON **result;
    Error *err;
    bool ok;
} PendingCall;

static void on_result(void *user, const cJSON *reply, const char *error) {
    PendingCall *pending = user;
    pending->ok = !error || error_set(pending->err, "%s", error);
    if (pending->ok) *pending->result = cJSON_Duplicate(json_get(reply, "result"), true);
}

static bool call(Hook *hook, cJSON **result, cJSON *argument, uint64_t key, Error *err) {
    PythonHook *self = (PythonHook *)hook;
    *result = NULL;
    secret_hide_in_json(argument, &self->keys);
    AUTO_FREE char *seed = text_format("%016" PRIx64, key);
    cJSON *request = cJSON_CreateObject();
    cJSON_AddItemToObject(request, "argument", argument);
    cJSON_AddStringToObject(request, "seed", seed);
    PendingCall pending = {.result = result, .err = err};
    worker_ask(self->worker, "call", request, on_result, &pending);
    worker_wait(self->worker);
    return pending.ok;
}

static void destroy(Hook *hook) {
    AUTO_FREE PythonHook *self = (PythonHook *)hook;
    if (self->worker) {
        worker_stop(self->worker);
        worker_destroy(self->worker);
    }
    uv_run(self->loop, UV_RUN_NOWAIT); /* closes its handles */
    strings_free(&self->command);
    strings_free(&self->variables);
    strings_free(&self->keys);
    strings_free(&self->sources);
    cJSON_Delete(self->settings);
}

static bool start(PythonHook *self, const HookOptions *options, const char *workdir, Error *err) {
    char *script = path_resource("envs/workers/hook_worker.py", err);
    if (!script) return false;
    strings_add(&self->command, *options->python ? options->python : script_python());
    VEC_PUSH(&self->command, script);
    cJSON_AddStringToObject(self->settings, "function", options->advantage);
    WorkerOptions launch = {.loop = self->loop,
                            .command = &self->command,
                            .variables = &self->variables,
                            .keys = &self->keys,
                            .workdir = *workdir ? workdir : NULL,
                            .settings = self->settings,
                            .timeout_s = options->timeout_s,
                            .timeout_key = "hook.timeout_s",
                            .log_prefix = "hook"};
    if (!worker_start(&self->worker, &launch, err)) return false;
    const cJSON *greeting = worker_greeting(self->worker, err),
                *sources = json_get(greeting, "sources"), *source = NULL;
    cJSON_ArrayForEach (source, sources)
        if (cJSON_IsString(source)) strings_add(&self->sources, source->valuestring);
    VEC_PUSH(&self->sources, NULL);
    self->hook.sources = (const char *const *)self->sources.items;
    return greeting != NULL;
}

bool python_hook_create(Hook **out, const HookOptions *options, const char *workdir,
                        const char *key_env, uv_loop_t *loop, Error *err) {
    *out = NULL;
    if (!*options->advantage) return true;
    PythonHook *self = NEW(PythonHook);
    *self = (PythonHook){.hook = {.call = call, .destroy = destroy},
                         .loop = loop,
                         .keys = secret_list_keys(key_env),
                         .settings = cJSON_CreateObject()};
    self->variables = variables_for_worker(&(Strings){0}, NULL, key_env, &self->keys);
    if (!start(self, options, workdir, err)) {
        destroy(&self->hook);
        return error_wrap(err, "hook.advantage");
    }
    *out = &self->hook;
    return true;
}
