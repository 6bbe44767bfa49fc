#include "envs/workers/worker.h"

#include <math.h>

#include "engine/base/log.h"
#include "engine/base/secret.h"
#include "engine/base/string_map.h"
#include "envs/workers/child.h"

/* The conversation */

enum { EXIT_GRACE_S = 2, QUOTED_BYTES = 80 };

typedef struct WorkerRequest WorkerRequest;
struct WorkerRequest {
    WorkerRequest *next;
    double id;
    WorkerCallback *callback;
    void *user;
};

/* Requests are written as they come, so the worker has work while the engine blocks the loop.
 * Only the oldest is on the clock, from when the one before it was answered. */
struct Worker {
    WorkerOptions options;
    Child *child; /* NULL once it has ended, and then `failure` is set */
    char *failure;
    bool is_blaming; /* the oldest request is being told that it ended the worker */
    cJSON *greeting;
    WorkerRequest *oldest, *newest;
    double n_requests;
    bool is_stopping; /* the time limit is then the one for exiting */
};

static void set_time_limit(const Worker *worker, double seconds) {
    child_set_time_limit(worker->child, seconds, worker->options.timeout_key);
}

/* Of the request after `previous`, or of the oldest if that is NULL. */
static void answer(Worker *worker, WorkerRequest *previous, const cJSON *reply, const char *error) {
    WorkerRequest **link = previous ? &previous->next : &worker->oldest, request = **link;
    if (worker->newest == *link) worker->newest = previous;
    free(*link);
    *link = request.next;
    if (request.callback) request.callback(request.user, reply, error);
}

/* Whether a request of this id may be answered now. */
static bool find_request(WorkerRequest **previous, const Worker *worker, double id) {
    WorkerRequest *request = worker->oldest;
    for (*previous = NULL; request && request->id != id && worker->options.is_concurrent;
         request = request->next)
        *previous = request;
    return request && request->id == id;
}

static double time_allowed(const Worker *worker) {
    return worker->options.is_concurrent && worker->greeting ? 0 : worker->options.timeout_s;
}

/* Once for all workers. */
static void warn_of_key(void) {
    static bool has_warned;
    if (!has_warned) log_warning("the environment's text holds the API key, which becomes ***");
    has_warned = true;
}

static void on_line(void *user, const char *line, size_t n_bytes) {
    Worker *worker = user;
    AUTO_JSON cJSON *reply = NULL;
    Error err;
    WorkerRequest *previous = NULL;
    int n_quoted = (int)MIN(n_bytes, QUOTED_BYTES);
    if (!json_parse(&reply, line, n_bytes, &err)) {
        child_kill(worker->child, "printed \"%.*s\" to stdout: %.100s", n_quoted, line,
                   err.message);
    } else if (!find_request(&previous, worker, json_number(reply, "id", -1))) {
        child_kill(worker->child, "printed \"%.*s\" to stdout: not the reply that was due",
                   n_quoted, line);
    } else {
        if (secret_hide_in_json(reply, worker->options.keys)) warn_of_key();
        if (!worker->is_stopping)
            set_time_limit(worker, worker->oldest->next ? time_allowed(worker) : 0);
        const char *error =
            json_get(reply, "error") ? json_string(reply, "error", "an unnamed error") : NULL;
        answer(worker, previous, reply, error);
    }
}

static void on_stderr_line(void *user, const char *line, size_t n_bytes) {
    const Worker *worker = user;
    AUTO_FREE char *text = text_repair(line, n_bytes),
                   *shown = secret_hide_all(text, worker->options.keys);
    log_info("%s: %s", worker->options.log_prefix, shown);
}

static void on_end(void *user, const char *cause) {
    Worker *worker = user;
    worker->child = NULL;
    AUTO_FREE char *shown = secret_hide_all(cause, worker->options.keys);
    if (!worker->failure)
        worker->failure =
            text_format("the worker %s%s", worker->greeting ? "" : "cannot start: it ", shown);
    for (worker->is_blaming = worker->oldest; worker->oldest; worker->is_blaming = false)
        answer(worker, NULL, NULL, worker->failure);
}

static void on_greeting(void *user, const cJSON *reply, const char *error) {
    Worker *worker = user;
    if (!reply) return;
    double protocol = json_number(reply, "protocol", 0);
    if (error)
        worker->failure = text_format("the worker cannot start: %s", error);
    else if (protocol != WORKER_PROTOCOL)
        worker->failure = text_format("the worker speaks protocol %g, and this program speaks %d",
                                      protocol, WORKER_PROTOCOL);
    else
        worker->greeting = cJSON_Duplicate(reply, true);
    if (worker->failure) child_kill(worker->child, "failed the handshake");
}

bool worker_start(Worker **out, const WorkerOptions *options, Error *err) {
    *out = NULL;
    Worker *worker = NEW(Worker);
    worker->options = *options;
    ChildEvents events = {.on_line = on_line,
                          .on_stderr_line = options->log_prefix ? on_stderr_line : NULL,
                          .on_end = on_end,
                          .user = worker};
    if (!child_start(&worker->child, options->loop, options->command, options->variables,
                     options->workdir, events, err)) {
        free(worker);
        return error_wrap(err, "the worker cannot start");
    }
    cJSON *hello = cJSON_CreateObject();
    cJSON_AddNumberToObject(hello, "protocol", WORKER_PROTOCOL);
    cJSON_AddItemToObject(hello, "settings", cJSON_Duplicate(options->settings, true));
    worker_ask(worker, "hello", hello, on_greeting, worker);
    *out = worker;
    return true;
}

static void enqueue(Worker *worker, WorkerRequest request) {
    WorkerRequest *added = NEW(WorkerRequest);
    *added = request;
    if (worker->oldest) {
        worker->newest->next = added;
    } else {
        worker->oldest = added;
        set_time_limit(worker, time_allowed(worker));
    }
    worker->newest = added;
}

void worker_ask(Worker *worker, const char *op, cJSON *arguments, WorkerCallback *callback,
                void *user) {
    if (worker->child) {
        double id = worker->n_requests++;
        cJSON_AddStringToObject(arguments, "op", op);
        cJSON_AddNumberToObject(arguments, "id", id);
        AUTO_FREE char *line = json_print(arguments, false);
        child_send(worker->child, line);
        enqueue(worker, (WorkerRequest){.id = id, .callback = callback, .user = user});
    } else if (callback) {
        callback(user, NULL, worker->failure);
    }
    cJSON_Delete(arguments);
}

void worker_forget(Worker *worker, const void *user) {
    for (WorkerRequest *request = worker->oldest; request; request = request->next)
        if (request->user == user) request->callback = NULL;
}

void worker_wait(Worker *worker) {
    while (worker->oldest) uv_run(worker->options.loop, UV_RUN_ONCE);
}

const cJSON *worker_greeting(Worker *worker, Error *err) {
    worker_wait(worker);
    if (!worker->greeting) error_write(err, "%s", worker->failure);
    return worker->greeting;
}

bool worker_is_healthy(const Worker *worker) {
    return worker->child && !child_is_killed(worker->child);
}

bool worker_blames_request(const Worker *worker) { return worker->is_blaming; }

bool worker_has_ended(const Worker *worker) { return !worker->child; }

void worker_stop(Worker *worker) {
    if (!worker->child) return;
    worker->is_stopping = true;
    child_hang_up(worker->child);
    set_time_limit(worker, EXIT_GRACE_S);
}

void worker_destroy(Worker *worker) {
    while (worker->child) uv_run(worker->options.loop, UV_RUN_ONCE);
    cJSON_Delete(worker->greeting);
    free(worker->failure);
    free(worker);
}

/* Reading replies */

static bool wrong_member(Error *err, const char *key, const char *expected) {
    return error_set(err, "the worker's reply needs \"%s\" to be %s", key, expected);
}

/* In each reader, a missing member leaves the default in *out. A string with none is required. */

static bool read_string(const char **out, const cJSON *json, const char *key, Error *err) {
    *out = json_string(json, key, json_get(json, key) ? NULL : *out);
    return *out || wrong_member(err, key, "a string");
}

static bool read_flag(bool *out, const cJSON *json, const char *key, Error *err) {
    const cJSON *member = json_get(json, key);
    *out = json_bool(json, key, *out);
    return !member || cJSON_IsBool(member) || wrong_member(err, key, "true or false");
}

static bool read_number(double *out, const cJSON *json, const char *key, Error *err) {
    *out = json_number(json, key, json_get(json, key) ? NAN : *out);
    /* Advantages square rewards in fp32. */
    return fabs(*out) <= 1e12 || wrong_member(err, key, "a finite number, from -1e12 to 1e12");
}

bool reply_read_strings(StringList *out, const cJSON *json, const char *key, Error *err) {
    const cJSON *array = json_get(json, key), *item = NULL;
    if (array && !cJSON_IsArray(array)) return wrong_member(err, key, "a list of strings");
    cJSON_ArrayForEach (item, array) {
        if (!cJSON_IsString(item) || !*item->valuestring)
            return wrong_member(err, key, "a list of strings, none empty");
        VEC_PUSH(out, item->valuestring);
    }
    return true;
}

bool reply_read_greeting(Env *env, StringList *stops, const cJSON *json, Error *err) {
    env->syntax = DEFAULT_ACTION_SYNTAX;
    if (!read_string(&env->instructions, json, "instructions", err) ||
        !read_string(&env->syntax.kinds->open, json, "action_open", err) ||
        !read_string(&env->syntax.kinds->close, json, "action_close", err) ||
        !reply_read_strings(stops, json, "stops", err))
        return false;
    if (!*env->syntax.kinds->open)
        return wrong_member(err, "action_open", "a string that is not empty");
    if (!*env->syntax.kinds->close)
        return wrong_member(err, "action_close", "a string that is not empty");
    VEC_PUSH(stops, NULL);
    env->syntax.stops = stops->items;
    return true;
}

bool reply_read_tasks(StringList *task_ids, const cJSON *json, Error *err) {
    if (!reply_read_strings(task_ids, json, "tasks", err)) return false;
    if (task_ids->n == 0) return error_set(err, "the worker lists none");
    AUTO(string_map_free) StringMap seen = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < task_ids->n; i++) {
        const char *id = task_ids->items[i];
        ok = string_map_number(&seen, id, strlen(id)) == i ||
             error_set(err, "the worker lists \"%s\" twice", id);
    }
    return ok;
}

bool reply_read_turn(EnvReply *reply, StringList *actions, const cJSON *json, bool is_reset,
                     Error *err) {
    *reply = (EnvReply){.instructions = is_reset ? json_string(json, "instructions", NULL) : NULL,
                        .truncated = json_bool(json, "truncated", false),
                        .success_unknown = !json_get(json, "success"),
                        .invalid = !json_bool(json, "valid", true),
                        .has_score = json_get(json, "score") != NULL,
                        .info = json_get(json, "info")};
    bool has_kind = is_reset && json_get(json, "kind");
    bool ok =
        (!is_reset || read_string(&reply->task, json, "task", err)) &&
        (!has_kind || read_string(&reply->kind, json, "kind", err)) &&
        read_string(&reply->observation, json, "observation", err) &&
        (!json_get(json, "state_id") || read_string(&reply->state_id, json, "state_id", err)) &&
        reply_read_strings(actions, json, "actions", err) &&
        read_number(&reply->reward, json, "reward", err) &&
        read_number(&reply->score, json, "score", err) &&
        read_flag(&reply->done, json, "done", err) &&
        read_flag(&reply->success, json, "success", err);
    reply->actions = actions->items;
    reply->n_actions = actions->n;
    return ok;
}

bool reply_has_sound_ending(const cJSON *json) {
    Error err;
    return read_flag(&(bool){0}, json, "done", &err) &&
           read_flag(&(bool){0}, json, "success", &err);
}
