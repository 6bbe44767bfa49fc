#include "tests/envs/mock_pool.h"

#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/files.h"

enum { STUCK_AFTER_S = 120 };

static size_t count_descriptors(void) {
    Strings names = {0};
    Error err;
    assert_true(folder_list(&names, "/proc/self/fd", &err));
    size_t n_descriptors = names.n;
    strings_free(&names);
    return n_descriptors;
}

int mock_pool_set_up(void **state) {
    alarm(STUCK_AFTER_S);
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* orphans come to us, where the teardown sees them */
    MockPool *pool = NEW(MockPool);
    *state = pool;
    assert_int_equal(uv_loop_init(&pool->loop), 0);
    config_init(CONFIG_OF(ENV_ROWS, &pool->options));
    assert_true(
        config_override(CONFIG_OF(ENV_ROWS, &pool->options), "env.name=worker", &pool->err));
    /* A loop opens a spare descriptor with its first stream, and keeps it. */
    assert_true(mock_pool_create(pool, ""));
    mock_pool_close(pool);
    pool->n_descriptors = count_descriptors();
    return 0;
}

int mock_pool_tear_down(void **state) {
    MockPool *pool = *state;
    mock_pool_close(pool);
    assert_int_equal(count_descriptors(), pool->n_descriptors);
    assert_int_equal(uv_loop_close(&pool->loop), 0);
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
    config_free(CONFIG_OF(ENV_ROWS, &pool->options));
    free(pool);
    return 0;
}

bool mock_pool_create(MockPool *pool, const char *mode) {
    strings_free(&pool->options.command);
    strings_add(&pool->options.command, MOCK_WORKER);
    strings_add(&pool->options.command, mode);
    return env_create(&pool->env, &pool->options, &RUN, &pool->loop, &pool->err);
}

void mock_pool_close(MockPool *pool) {
    for (size_t i = 0; i < pool->n_clients; i++) {
        client_release(pool, &pool->clients[i]);
        free(pool->clients[i].text);
    }
    pool->n_clients = 0;
    if (pool->env) pool->env->destroy(pool->env);
    pool->env = NULL;
}

static void on_reply(void *user, const EnvReply *reply) {
    Client *client = user;
    assert_true(client->is_waiting);
    client->is_waiting = false;
    free(client->text);
    client->text = alloc_string(reply->error ? reply->error : reply->observation);
    client->failed = reply->error != NULL;
    client->is_fault = reply->is_fault;
    client->done = reply->done;
    client->success = reply->success;
    client->reward = reply->reward;
    client->n_actions = reply->n_actions;
    if (!reply->task) return;
    snprintf(client->task, sizeof client->task, "%s", reply->task);
    client->pid = (int)strtol(client->text, NULL, 10);
}

Client *client_reset(MockPool *pool, const char *task_id) {
    assert_true(pool->n_clients < MAX_CLIENTS);
    Client *client = &pool->clients[pool->n_clients++];
    *client = (Client){.is_waiting = true};
    client->episode = pool->env->reset(pool->env, task_id, CLIENT_SEED, on_reply, client);
    return client;
}

void client_step(MockPool *pool, Client *client, const char *action) {
    client->is_waiting = true;
    pool->env->step(pool->env, client->episode, action);
}

void client_release(MockPool *pool, Client *client) {
    if (client->episode) pool->env->release(pool->env, client->episode);
    client->episode = NULL;
    client->is_waiting = false;
}

int mock_pool_wait(MockPool *pool) {
    int n_passes = 0;
    for (size_t i = 0; i < pool->n_clients; i++)
        for (; pool->clients[i].is_waiting; n_passes++) uv_run(&pool->loop, UV_RUN_ONCE);
    return n_passes;
}

void assert_plays_on(MockPool *pool, Client *client) {
    client_step(pool, client, "wait");
    mock_pool_wait(pool);
    char expected[32];
    snprintf(expected, sizeof expected, "%d wait", client->pid);
    assert_string_equal(client->text, expected);
}

void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part)) fail_msg("\"%.2000s\" lacks \"%s\"", text, part);
}
