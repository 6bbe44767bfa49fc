/* worker.h: the engine's end of the protocol in docs/own-environment.md, with one worker process:
 * the handshake, requests that are answered in order, and the checking of replies. */
#ifndef ENVS_WORKERS_WORKER_H
#define ENVS_WORKERS_WORKER_H
#include <uv.h>

#include "engine/base/json.h"
#include "engine/rollout/env.h"

enum { WORKER_PROTOCOL = 1 };

typedef struct Worker Worker;

/* Everything is borrowed, and must outlive the worker. */
typedef struct {
    uv_loop_t *loop;
    const Strings *command;
    const Strings *variables; /* its environment */
    const Strings *keys;      /* hidden in all that it says */
    const char *workdir;      /* or NULL */
    const cJSON *settings;    /* passed on in the handshake */
    double timeout_s;
    const char *timeout_key; /* the setting that gave it */
    const char *log_prefix;  /* if not NULL, each line of its stderr is logged after this */
    bool is_concurrent; /* after the handshake it replies in any order, and keeps the time itself */
} WorkerOptions;

/* Gets the reply, or else why there is none: the worker's own report, or what ended it. In the
 * first case `reply` is the report, and otherwise NULL. Both are borrowed during the call. */
typedef void WorkerCallback(void *user, const cJSON *reply, const char *error);

/* Starts the process and the handshake; requests may follow at once. */
bool worker_start(Worker **out, const WorkerOptions *options, Error *err);

/* Sends a request, which is `op` with the members of `arguments`, and frees those. The callback
 * may be NULL. It comes once, from the loop, or at once if the worker has ended. */
void worker_ask(Worker *worker, const char *op, cJSON *arguments, WorkerCallback *callback,
                void *user);
/* Drops the callbacks that `user` still waits for. */
void worker_forget(Worker *worker, const void *user);

/* Runs the loop until every request is answered. */
void worker_wait(Worker *worker);
/* Waits for the reply to the handshake, which the worker owns. NULL if it failed. */
const cJSON *worker_greeting(Worker *worker, Error *err);

/* False from the moment of a fault, which is before its requests fail. */
bool worker_is_healthy(const Worker *worker);
bool worker_has_ended(const Worker *worker);
/* From a callback: whether the worker ended while it was on that request. */
bool worker_blames_request(const Worker *worker);

/* Asks the worker to exit, and kills it if that takes long. Nothing may be asked afterwards. */
void worker_stop(Worker *worker);
/* Runs the loop until the worker has ended, so it must have been stopped or have failed. */
void worker_destroy(Worker *worker);

typedef VEC(const char *) StringList;

/* Appends a member that is a list of strings, if it is there. */
bool reply_read_strings(StringList *out, const cJSON *json, const char *key, Error *err);
/* Fills the instructions and the syntax, whose stop strings are kept in `stops`. */
bool reply_read_greeting(Env *env, StringList *stops, const cJSON *json, Error *err);
/* At least one task, and none twice. */
bool reply_read_tasks(StringList *task_ids, const cJSON *json, Error *err);
/* The reply to a reset or a step, whose admissible actions are kept in `actions`. */
bool reply_read_turn(EnvReply *reply, StringList *actions, const cJSON *json, bool is_reset,
                     Error *err);
/* Whether `done` and `success`, if they are there, are true or false. */
bool reply_has_sound_ending(const cJSON *json);

#endif
