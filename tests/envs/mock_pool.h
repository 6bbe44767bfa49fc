/* mock_pool.h: a cmocka fixture that plays episodes on a pool of mock workers. */
#ifndef TESTS_ENVS_MOCK_POOL_H
#define TESTS_ENVS_MOCK_POOL_H
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "envs/envs.h"

static const RunInfo RUN = {.key_env = "OPENAI_API_KEY"};

enum { MAX_CLIENTS = 16, CLIENT_SEED = 7 };

/* An episode and a copy of its last reply. */
typedef struct {
    EnvEpisode *episode;
    bool is_waiting;
    int pid;    /* of the worker that answered its reset */
    char *text; /* the error, or else the observation */
    char task[64];
    bool failed, is_fault, done, success;
    double reward;
    size_t n_actions;
} Client;

typedef struct {
    uv_loop_t loop;
    EnvOptions options;
    Env *env;
    Error err;
    Client clients[MAX_CLIENTS];
    size_t n_clients, n_descriptors;
} MockPool;

/* The teardown fails the test if a handle, a descriptor or a process is left. */
int mock_pool_set_up(void **state);
int mock_pool_tear_down(void **state);
#define POOL_TEST(test) cmocka_unit_test_setup_teardown(test, mock_pool_set_up, mock_pool_tear_down)

/* Creates pool->env, with `mode` as the mock's argument. */
bool mock_pool_create(MockPool *pool, const char *mode);
/* Releases every episode and destroys pool->env. */
void mock_pool_close(MockPool *pool);

/* These two only send the request. */
Client *client_reset(MockPool *pool, const char *task_id);
void client_step(MockPool *pool, Client *client, const char *action);
void client_release(MockPool *pool, Client *client);
/* Runs the loop until no client waits, and returns how many passes that took. */
int mock_pool_wait(MockPool *pool);

/* Takes a step and checks that the client's own worker echoes it. */
void assert_plays_on(MockPool *pool, Client *client);
void assert_contains(const char *text, const char *part);

#endif
