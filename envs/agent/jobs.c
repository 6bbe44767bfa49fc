#include "envs/agent/jobs.h"

#include "engine/base/files.h"
#include "engine/base/script.h"
#include "engine/base/secret.h"
#include "envs/workers/variables.h"
#include "envs/workers/worker_pool.h"

/* Importing a framework may take longer than any one step should. */
static const double LEAST_START_S = 120;

enum { TICK_MS = 100 };

struct JobRunner {
    Worker *worker;
    Strings command, variables, keys, sources;
    cJSON *settings;
    double n_jobs;
    size_t n_running;
    uv_timer_t timer;
};

/* The runner's clock, which so stands still while the engine could not have answered an agent. */
static void on_tick(uv_timer_t *timer) {
    const JobRunner *runner = timer->data;
    if (runner->n_running) worker_ask(runner->worker, "tick", cJSON_CreateObject(), NULL, NULL);
}

static bool start(JobRunner *runner, const EnvOptions *options, uv_loop_t *loop, Error *err) {
    char *script = path_resource("envs/workers/job_runner.py", err);
    if (!script) return false;
    for (size_t i = 0; *options->class_name && i < options->command.n; i++)
        strings_add(&runner->command, options->command.items[i]);
    if (!runner->command.n) strings_add(&runner->command, script_python());
    VEC_PUSH(&runner->command, script);
    WorkerOptions launch = {.loop = loop,
                            .command = &runner->command,
                            .variables = &runner->variables,
                            .keys = &runner->keys,
                            .workdir = *options->workdir ? options->workdir : NULL,
                            .settings = runner->settings,
                            .timeout_s = MAX(options->timeout_s, LEAST_START_S),
                            .timeout_key = "env.timeout_s",
                            .is_concurrent = true};
    const cJSON *greeting =
        worker_start(&runner->worker, &launch, err) ? worker_greeting(runner->worker, err) : NULL;
    const cJSON *source = NULL, *sources = json_get(greeting, "sources");
    cJSON_ArrayForEach (source, sources)
        if (cJSON_IsString(source)) strings_add(&runner->sources, source->valuestring);
    VEC_PUSH(&runner->sources, NULL);
    return greeting != NULL;
}

bool job_runner_create(JobRunner **out, const EnvOptions *options, const RunInfo *run,
                       const char *base_url, uv_loop_t *loop, Error *err) {
    JobRunner *runner = NEW(JobRunner);
    uv_timer_init(loop, &runner->timer);
    runner->timer.data = runner;
    uv_timer_start(&runner->timer, on_tick, TICK_MS, TICK_MS);
    runner->keys = secret_list_keys(run->key_env);
    runner->variables =
        variables_for_worker(&options->pass_variables, NULL, run->key_env, &runner->keys);
    cJSON *settings = runner->settings = cJSON_CreateObject();
    cJSON_AddStringToObject(settings, "function", options->class_name);
    cJSON_AddItemToObject(settings, "command", json_from_strings(&options->command));
    cJSON_AddStringToObject(settings, "base_url", base_url ? base_url : "");
    cJSON_AddNumberToObject(settings, "workers", options->workers);
    cJSON_AddNumberToObject(settings, "timeout_s", options->timeout_s);
    bool ok = worker_add_options(settings, options, err) && start(runner, options, loop, err);
    if (!ok) job_runner_destroy(runner);
    *out = ok ? runner : NULL;
    return ok;
}

const char *const *job_runner_sources(const JobRunner *runner) {
    return (const char *const *)runner->sources.items;
}

static void on_closed(uv_handle_t *timer) { free(timer->data); }

void job_runner_destroy(JobRunner *runner) {
    if (!runner) return;
    if (runner->worker) {
        worker_stop(runner->worker);
        worker_destroy(runner->worker);
    }
    strings_free(&runner->command);
    strings_free(&runner->variables);
    strings_free(&runner->keys);
    strings_free(&runner->sources);
    cJSON_Delete(runner->settings);
    uv_close((uv_handle_t *)&runner->timer, on_closed);
}

/* Without the runner itself, no later episode could be played either. */
static void on_result(void *user, const cJSON *json, const char *error) {
    Job *job = user;
    job->runner->n_running--;
    job->runner = NULL;
    EnvReply reply;
    AUTO_FREE StringList actions = {0};
    Error err;
    if (error || !reply_read_turn(&reply, &actions, json, false, &err))
        reply =
            (EnvReply){.error = error ? error : err.message,
                       .is_fault = true,
                       .is_forfeit = error && job->has_acted && !json_bool(json, "outage", !json),
                       .is_fatal = json_bool(json, "fatal", !json)};
    else if (!job->has_acted)
        reply = (EnvReply){.error = "the agent ended without a call to the model: it must use "
                                    "OPENAI_BASE_URL and OPENAI_API_KEY",
                           .is_fault = true};
    job->callback(job->user, &reply);
}

static void tell(const Job *job, const char *op, cJSON *arguments, WorkerCallback *callback) {
    cJSON_AddNumberToObject(arguments, "job", job->number);
    worker_ask(job->runner->worker, op, arguments, callback, callback ? (void *)job : NULL);
}

void job_start(Job *job, JobRunner *runner, cJSON *arguments) {
    job->runner = runner;
    runner->n_running++;
    job->number = runner->n_jobs++;
    tell(job, "start", arguments, on_result);
}

bool job_is_running(const Job *job) { return job->runner != NULL; }

void job_set_waiting(const Job *job, bool is_waiting) {
    if (job->runner) tell(job, is_waiting ? "pause" : "resume", cJSON_CreateObject(), NULL);
}

void job_cancel(Job *job) {
    if (!job->runner) return;
    worker_forget(job->runner->worker, job);
    tell(job, "cancel", cJSON_CreateObject(), NULL);
    job->runner->n_running--;
    job->runner = NULL;
}
