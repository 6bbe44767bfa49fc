#include "envs/workers/worker_pool.h"

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "engine/base/secret.h"
#include "engine/base/string_map.h"
#include "envs/workers/pool_size.h"
#include "envs/workers/variables.h"
#include "envs/workers/worker.h"

/* A worker stays a member after a fault, until its last episode is released. */
typedef struct {
    Worker *worker;
    size_t n_episodes;
    char *last_task_id; /* of its newest reset, or NULL */
    bool has_culprit;   /* it ended while it was on one of its episodes */
} PoolMember;

typedef struct {
    Env env;
    WorkerOptions options;
    Strings command, variables, keys;
    cJSON *settings;
    cJSON *greeting; /* holds the strings in `env` */
    StringList stops;
    Strings sources;
    Strings digests;      /* of the listed tasks, where the worker gives them */
    StringMap digest_ids; /* from a task's id to its place there */
    bool shares_tasks;    /* a worker makes further episodes of its newest task cheaply */
    PoolSize size;
    VEC(PoolMember *) members;
    double n_resets;
    bool has_warned_of_wait;
} WorkerPool;

/* Request 0 is the reset, and the others are the actions. An episode whose worker another one ended
 * makes them all again on a new worker, and goes on if the replies are the same. */
struct EnvEpisode {
    WorkerPool *pool;
    PoolMember *member; /* NULL if no worker could start */
    double number, created_at;
    char *task_id;
    uint32_t seed;
    Strings actions;
    VEC(uint64_t) replies; /* a digest of each that was passed on */
    size_t request;        /* the one that is under way */
    char *last_fault;      /* of a worker that it had to leave, or NULL */
    EnvCallback *callback;
    void *user;
};

static void member_destroy(PoolMember *member) {
    worker_destroy(member->worker);
    free(member->last_task_id);
    free(member);
}

static void drop_ended_members(WorkerPool *pool) {
    size_t n_kept = 0;
    for (size_t i = 0; i < pool->members.n; i++) {
        PoolMember *member = pool->members.items[i];
        if (member->n_episodes == 0 && worker_has_ended(member->worker))
            member_destroy(member);
        else
            pool->members.items[n_kept++] = member;
    }
    pool->members.n = n_kept;
}

static PoolMember *add_member(WorkerPool *pool, Error *err) {
    Worker *worker = NULL;
    if (!worker_start(&worker, &pool->options, err)) return NULL;
    PoolMember *member = NEW(PoolMember);
    member->worker = worker;
    VEC_PUSH(&pool->members, member);
    return member;
}

/* The worker that has `task_id` loaded, if that helps; else an idle one; else a new one, if there
 * is room; else the one with the fewest episodes. `task_id` may be NULL. */
static PoolMember *choose_member(WorkerPool *pool, const char *task_id, Error *err) {
    PoolMember *least_busy = NULL;
    size_t n_healthy = 0;
    for (size_t i = 0; i < pool->members.n; i++) {
        PoolMember *member = pool->members.items[i];
        if (!worker_is_healthy(member->worker)) continue;
        if (pool->shares_tasks && task_id && member->last_task_id &&
            text_equal(member->last_task_id, task_id))
            return member;
        if (!least_busy || member->n_episodes < least_busy->n_episodes) least_busy = member;
        n_healthy++;
    }
    if (least_busy && n_healthy >= pool->size.limit && !pool->env.is_full)
        pool_size_expect(&pool->size, least_busy->n_episodes);
    if (least_busy && (least_busy->n_episodes == 0 || n_healthy >= pool->size.limit))
        return least_busy;
    return add_member(pool, err);
}

typedef struct {
    const char *op;
    Strings *items;
    Error *err;
    bool ok;
} ListRequest;

static void on_list(void *user, const cJSON *json, const char *error) {
    ListRequest *listing = user;
    AUTO_FREE StringList items = {0};
    if (error)
        error_write(listing->err, "%s", error);
    else if (text_equal(listing->op, "tasks"))
        listing->ok = reply_read_tasks(&items, json, listing->err);
    else
        listing->ok = reply_read_strings(&items, json, listing->op, listing->err);
    for (size_t i = 0; listing->ok && i < items.n; i++) strings_add(listing->items, items.items[i]);
}

static bool ask_for_list(Strings *items, Worker *worker, const char *op, Split split, Error *err) {
    const char *name = split == SPLIT_TRAIN ? "train" : "validation";
    cJSON *arguments = cJSON_CreateObject();
    cJSON_AddStringToObject(arguments, "split", name);
    ListRequest listing = {.op = op, .items = items, .err = err};
    worker_ask(worker, op, arguments, on_list, &listing);
    worker_wait(worker);
    return listing.ok || error_wrap(err, "%s %s", name, op);
}

static bool list_tasks(Env *env, Strings *task_ids, Split split, Error *err) {
    WorkerPool *pool = (WorkerPool *)env;
    PoolMember *member = choose_member(pool, NULL, err);
    size_t task = task_ids->n, digest = pool->digests.n;
    bool ok = member && ask_for_list(task_ids, member->worker, "tasks", split, err) &&
              (!json_bool(pool->greeting, "has_digests", false) ||
               ask_for_list(&pool->digests, member->worker, "digests", split, err));
    for (; ok && task < task_ids->n && digest < pool->digests.n; task++, digest++)
        string_map_put(&pool->digest_ids, task_ids->items[task], strlen(task_ids->items[task]),
                       (int64_t)digest);
    return ok;
}

static const char *find_digest(Env *env, const char *task_id) {
    const WorkerPool *pool = (const WorkerPool *)env;
    int64_t place = string_map_get(&pool->digest_ids, task_id, strlen(task_id));
    return place < 0 ? NULL : pool->digests.items[place];
}

static cJSON *episode_arguments(const EnvEpisode *episode) {
    cJSON *arguments = cJSON_CreateObject();
    cJSON_AddNumberToObject(arguments, "episode", episode->number);
    return arguments;
}

static void leave_member(EnvEpisode *episode) {
    PoolMember *member = episode->member;
    if (!member) return;
    worker_forget(member->worker, episode);
    worker_ask(member->worker, "release", episode_arguments(episode), NULL, NULL);
    member->n_episodes--;
}

static WorkerCallback on_turn;

static void ask_for_step(EnvEpisode *episode) {
    cJSON *arguments = episode_arguments(episode);
    cJSON_AddStringToObject(arguments, "action", episode->actions.items[episode->request++]);
    worker_ask(episode->member->worker, "step", arguments, on_turn, episode);
}

static void ask_for_reset(EnvEpisode *episode) {
    Error err;
    leave_member(episode);
    PoolMember *member = episode->member = choose_member(episode->pool, episode->task_id, &err);
    episode->request = 0;
    if (!member) {
        episode->callback(episode->user, &(EnvReply){.error = err.message, .is_fault = true});
        return;
    }
    member->n_episodes++;
    free(member->last_task_id);
    member->last_task_id = alloc_string(episode->task_id);

    cJSON *arguments = episode_arguments(episode);
    cJSON_AddStringToObject(arguments, "task_id", episode->task_id);
    cJSON_AddNumberToObject(arguments, "seed", episode->seed);
    const char *digest = find_digest(&episode->pool->env, episode->task_id);
    if (digest) cJSON_AddStringToObject(arguments, "digest", digest);
    worker_ask(member->worker, "reset", arguments, on_turn, episode);
}

static uint64_t digest_reply(const EnvReply *reply) {
    uint64_t digest = rng_derive_text(reply->done, reply->observation);
    for (size_t i = 0; i < reply->n_actions; i++)
        digest = rng_derive_text(digest, reply->actions[i]);
    return rng_derive_bytes(digest, &reply->reward, sizeof reply->reward);
}

static void warn_if_kept_waiting(const EnvEpisode *episode, const char *cause) {
    WorkerPool *pool = episode->pool;
    if (pool->has_warned_of_wait || clock_seconds() < episode->created_at + pool->options.timeout_s)
        return;
    log_warning("still waiting to start an episode: %s", cause);
    pool->has_warned_of_wait = true;
}

/* Every move follows the end of some other episode, so moves come to an end too. */
static void on_turn(void *user, const cJSON *json, const char *error) {
    EnvEpisode *episode = user;
    PoolMember *member = episode->member;
    bool is_culprit = !json && worker_blames_request(member->worker);
    member->has_culprit = member->has_culprit || is_culprit;
    if (!json && !is_culprit && member->has_culprit) {
        free(episode->last_fault);
        episode->last_fault = alloc_string(error);
        ask_for_reset(episode);
        return;
    }
    if (error && episode->request == 0 && json_bool(json, "busy", false)) {
        episode->pool->env.is_full = true;
        warn_if_kept_waiting(episode, error);
        ask_for_reset(episode);
        return;
    }
    bool is_answered_step = json && episode->request > 0;
    pool_size_follow(&episode->pool->size, json, is_answered_step, member->n_episodes - 1);
    if (is_answered_step) episode->pool->env.max_starting = 0;

    bool is_replay = episode->request < episode->replies.n;
    bool is_actions_fault = is_culprit || (json && !json_bool(json, "outage", false));
    EnvReply reply;
    AUTO_FREE StringList actions = {0};
    Error err;
    if (error || !reply_read_turn(&reply, &actions, json, episode->request == 0, &err)) {
        reply = (EnvReply){
            .error = error ? error : err.message,
            .is_fault = !json_bool(json, "unknown_task", false),
            .is_forfeit = error && episode->request > 0 && !is_replay && is_actions_fault,
            .is_fatal = error ? json_bool(json, "fatal", false) : !reply_has_sound_ending(json)};
    } else if (!is_replay) {
        VEC_PUSH(&episode->replies, digest_reply(&reply));
    } else if (digest_reply(&reply) == episode->replies.items[episode->request]) {
        ask_for_step(episode);
        return;
    } else {
        error_write(&err, "its replay went differently, after another episode's fault: %s",
                    episode->last_fault);
        reply = (EnvReply){.error = err.message, .is_fault = true};
    }
    episode->callback(episode->user, &reply);
}

static EnvEpisode *reset(Env *env, const char *task_id, uint32_t seed, EnvCallback *callback,
                         void *user) {
    WorkerPool *pool = (WorkerPool *)env;
    EnvEpisode *episode = NEW(EnvEpisode);
    *episode = (EnvEpisode){.pool = pool,
                            .number = pool->n_resets++,
                            .created_at = clock_seconds(),
                            .task_id = alloc_string(task_id),
                            .seed = seed,
                            .callback = callback,
                            .user = user};
    drop_ended_members(pool);
    ask_for_reset(episode);
    return episode;
}

static void step(Env *env, EnvEpisode *episode, const char *action) {
    (void)env;
    strings_add(&episode->actions, action);
    ask_for_step(episode);
}

static void release(Env *env, EnvEpisode *episode) {
    (void)env;
    leave_member(episode);
    free(episode->task_id);
    free(episode->last_fault);
    strings_free(&episode->actions);
    VEC_FREE(&episode->replies);
    free(episode);
}

static void destroy(Env *env) {
    AUTO_FREE WorkerPool *pool = (WorkerPool *)env;
    for (size_t i = 0; i < pool->members.n; i++) worker_stop(pool->members.items[i]->worker);
    for (size_t i = 0; i < pool->members.n; i++) member_destroy(pool->members.items[i]);
    uv_run(pool->options.loop, UV_RUN_NOWAIT); /* closes the handles of a failed start */
    VEC_FREE(&pool->members);
    VEC_FREE(&pool->stops);
    strings_free(&pool->sources);
    strings_free(&pool->digests);
    string_map_free(&pool->digest_ids);
    strings_free(&pool->command);
    strings_free(&pool->variables);
    strings_free(&pool->keys);
    cJSON_Delete(pool->settings);
    cJSON_Delete(pool->greeting);
}

static bool add_option(cJSON *options, const char *pair, Error *err) {
    const char *equals = strchr(pair, '=');
    if (!equals || equals == pair)
        return error_set(err, "env.options: \"%s\" is not of the form name=value", pair);
    AUTO_FREE char *name = text_format("%.*s", (int)(equals - pair), pair);
    bool ok = !json_get(options, name) || error_set(err, "env.options: %s is given twice", name);
    cJSON_AddStringToObject(options, name, equals + 1);
    return ok;
}

bool worker_add_options(cJSON *json, const EnvOptions *options, Error *err) {
    cJSON *assigned = cJSON_AddObjectToObject(json, "options");
    for (size_t i = 0; i < options->assignments.n; i++)
        if (!add_option(assigned, options->assignments.items[i], err)) return false;
    return true;
}

static bool add_settings(cJSON *json, const EnvOptions *options, const WorkerLaunch *launch,
                         Error *err) {
    AUTO_FREE char *cache = path_cache("");
    cJSON_AddStringToObject(json, "data", launch->data);
    cJSON_AddStringToObject(json, "train_split", options->train_split);
    cJSON_AddStringToObject(json, "val_split", options->val_split);
    cJSON_AddStringToObject(json, "cache", cache);
    cJSON_AddStringToObject(json, "env_class", launch->class_name);
    cJSON_AddStringToObject(json, "url", options->url);
    cJSON_AddNumberToObject(json, "timeout_s", options->timeout_s);
    cJSON_AddStringToObject(json, "webshop_code", options->webshop_code);
    cJSON_AddStringToObject(json, "scienceworld_task", options->scienceworld_task);
    return worker_add_options(json, options, err);
}

/* Where the worker names none, the first of its arguments that is a file is its script; failing
 * that, its program is the source. */
static void find_sources(WorkerPool *pool) {
    const cJSON *source = NULL, *named = json_get(pool->greeting, "sources");
    cJSON_ArrayForEach (source, named)
        if (cJSON_IsString(source))
            env_add_file(&pool->sources, pool->options.workdir, source->valuestring);
    for (size_t i = 1; !named && !pool->sources.n && i <= pool->command.n; i++)
        env_add_file(&pool->sources, pool->options.workdir,
                     pool->command.items[i % pool->command.n]);
    VEC_PUSH(&pool->sources, NULL);
    pool->env.sources = (const char *const *)pool->sources.items;
}

typedef struct {
    int capacity;
    Error *err;
} CapacityRequest;

static void on_capacity(void *user, const cJSON *json, const char *error) {
    CapacityRequest *request = user;
    const cJSON *capacity = json_get(json, "capacity");
    if (!error && json_is_integer(capacity, 1, INT32_MAX))
        request->capacity = capacity->valueint;
    else
        error_write(request->err, "the worker's capacity: %s",
                    error ? error : "it must be a whole number from 1");
}

static bool ask_for_capacity(WorkerPool *pool, Worker *worker, Error *err) {
    CapacityRequest request = {.err = err};
    worker_ask(worker, "capacity", cJSON_CreateObject(), on_capacity, &request);
    worker_wait(worker);
    pool->env.max_episodes = request.capacity;
    return request.capacity > 0;
}

static bool greet_first_worker(WorkerPool *pool, Error *err) {
    uint64_t start_ns = uv_hrtime();
    PoolMember *member = add_member(pool, err);
    const cJSON *greeting = member ? worker_greeting(member->worker, err) : NULL;
    if (!greeting) return false;
    pool->size.start_s = (double)(uv_hrtime() - start_ns) / 1e9;
    pool->greeting = cJSON_Duplicate(greeting, true);
    pool->shares_tasks = json_bool(greeting, "shares_tasks", false);
    find_sources(pool);
    return reply_read_greeting(&pool->env, &pool->stops, pool->greeting, err) &&
           (!json_bool(greeting, "has_capacity", false) ||
            ask_for_capacity(pool, member->worker, err));
}

bool worker_pool_create(Env **out, const EnvOptions *options, const RunInfo *run,
                        const WorkerLaunch *launch, uv_loop_t *loop, Error *err) {
    *out = NULL;
    WorkerPool *pool = NEW(WorkerPool);
    pool->env = (Env){.list_tasks = list_tasks,
                      .task_content = find_digest,
                      .reset = reset,
                      .step = step,
                      .release = release,
                      .destroy = destroy};
    for (size_t i = 0; i < launch->command->n; i++)
        strings_add(&pool->command, launch->command->items[i]);
    pool->keys = secret_list_keys(run->key_env);
    pool->variables = variables_for_worker(&options->pass_variables, launch->python_path,
                                           run->key_env, &pool->keys);
    for (size_t i = 0; i < options->pass_variables.n; i++)
        if (!getenv(options->pass_variables.items[i]))
            log_warning("name %zu in env.pass_variables is not that of a variable that is set",
                        i + 1);
    pool->settings = cJSON_CreateObject();
    pool->size = pool_size_create(options->workers, env_is_users_own(options));
    pool->options =
        (WorkerOptions){.loop = loop,
                        .command = &pool->command,
                        .variables = &pool->variables,
                        .keys = &pool->keys,
                        .workdir = launch->workdir && *launch->workdir ? launch->workdir : NULL,
                        .settings = pool->settings,
                        .timeout_s = options->timeout_s,
                        .timeout_key = "env.timeout_s"};
    if (!add_settings(pool->settings, options, launch, err) || !greet_first_worker(pool, err)) {
        destroy(&pool->env);
        return false;
    }
    /* A first step shows whether steps wait, before the other episodes are given their workers. */
    if (pool->size.grows) pool->env.max_starting = pool->size.limit;
    *out = &pool->env;
    return true;
}
