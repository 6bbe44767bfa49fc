/* The pool and the protocol, with workers that stay alive, and what stops a pool from starting. */
#include "tests/envs/mock_pool.h"

static void set(MockPool *pool, const char *assignment) {
    assert_true(config_override(CONFIG_OF(ENV_ROWS, &pool->options), assignment, &pool->err));
}

static void assert_refused(MockPool *pool, const char *cause) {
    assert_false(env_create(&pool->env, &pool->options, &RUN, &pool->loop, &pool->err));
    assert_null(pool->env);
    assert_contains(pool->err.message, cause);
}

static void handshake_carries_settings_instructions_and_syntax(void **state) {
    MockPool *pool = *state;
    set(pool, "env.data=/some/games");
    assert_true(mock_pool_create(pool, ""));
    assert_string_equal(pool->env->instructions, "Play in /some/games.");
    assert_string_equal(pool->env->syntax.kinds->open, "<action>");
    mock_pool_close(pool);

    assert_true(mock_pool_create(pool, "syntax"));
    assert_string_equal(pool->env->syntax.kinds->open, "[");
    assert_string_equal(pool->env->syntax.kinds->close, "]");
    assert_string_equal(pool->env->syntax.stops[0], "END");
    assert_null(pool->env->syntax.stops[1]);
}

static void lists_tasks_by_split(void **state) {
    MockPool *pool = *state;
    assert_true(mock_pool_create(pool, ""));
    Strings ids = {0};
    assert_true(pool->env->list_tasks(pool->env, &ids, SPLIT_TRAIN, &pool->err));
    assert_true(pool->env->list_tasks(pool->env, &ids, SPLIT_VALIDATION, &pool->err));
    assert_int_equal(ids.n, 3);
    assert_string_equal(ids.items[0], "a");
    assert_string_equal(ids.items[2], "c");
    strings_free(&ids);
    mock_pool_close(pool);

    assert_true(mock_pool_create(pool, "bad lists"));
    assert_false(pool->env->list_tasks(pool->env, &ids, SPLIT_TRAIN, &pool->err));
    assert_contains(pool->err.message, "train tasks: the worker lists \"a\" twice");
    assert_false(pool->env->list_tasks(pool->env, &ids, SPLIT_VALIDATION, &pool->err));
    assert_contains(pool->err.message, "validation tasks: the worker lists none");
}

static void plays_an_episode(void **state) {
    MockPool *pool = *state;
    assert_true(mock_pool_create(pool, ""));
    Client *client = client_reset(pool, "a"), *unknown = client_reset(pool, "unknown");
    mock_pool_wait(pool);
    assert_true(unknown->failed && !unknown->is_fault);
    assert_string_equal(client->task, "a 7");
    assert_int_equal(client->n_actions, 2);
    assert_false(client->done);
    client_step(pool, client, "win");
    mock_pool_wait(pool);
    assert_true(client->done && client->success && client->reward == 2.5);
}

static void workers_start_when_needed_and_share_the_episodes(void **state) {
    MockPool *pool = *state;
    pool->options.workers = 3;
    assert_true(mock_pool_create(pool, ""));
    Client *first = client_reset(pool, "a");
    mock_pool_wait(pool);
    client_release(pool, first);
    Client *clients = client_reset(pool, "a");
    for (int i = 1; i < 6; i++) client_reset(pool, "a");
    mock_pool_wait(pool);
    assert_int_equal(clients[0].pid, first->pid);
    for (int i = 0; i < 3; i++) {
        assert_int_not_equal(clients[i].pid, clients[(i + 1) % 3].pid);
        assert_int_equal(clients[i].pid, clients[i + 3].pid);
    }
}

static void a_group_stays_on_a_worker_that_shares_tasks(void **state) {
    MockPool *pool = *state;
    assert_true(mock_pool_create(pool, "share"));
    for (int i = 0; i < 6; i++) client_reset(pool, i < 3 ? "a" : "b");
    mock_pool_wait(pool);
    const Client *clients = pool->clients;
    for (int i = 0; i < 6; i++) assert_int_equal(clients[i].pid, clients[i < 3 ? 0 : 3].pid);
    assert_int_not_equal(clients[0].pid, clients[3].pid);
}

static void a_released_episode_gets_no_reply(void **state) {
    MockPool *pool = *state;
    pool->options.workers = 1;
    assert_true(mock_pool_create(pool, ""));
    Client *gone = client_reset(pool, "a"), *stays = client_reset(pool, "b");
    client_release(pool, gone);
    mock_pool_wait(pool);
    assert_null(gone->text);
    assert_string_equal(stays->task, "b 7");
}

static void a_reported_error_or_a_bad_member_costs_only_its_episode(void **state) {
    static const char *const CASES[][2] = {
        {"\"error\": \"KeyError: mug\"", "KeyError: mug"},
        {"\"error\": 5", "unnamed error"},
        {"\"reward\": 1", "\"observation\" to be a string"},
        {"\"observation\": \"\", \"reward\": 1e999", "\"reward\" to be a finite number"},
        {"\"observation\": \"\", \"reward\": \"1\"", "\"reward\" to be a finite number"},
        {"\"observation\": \"\", \"score\": \"1\"", "\"score\" to be a finite number"},
        {"\"observation\": \"\", \"done\": 1", "\"done\" to be true or false"},
        {"\"observation\": \"\", \"actions\": \"go\"", "\"actions\" to be a list of strings"},
        {"\"observation\": \"\", \"actions\": [1]", "\"actions\" to be a list of strings"},
    };
    MockPool *pool = *state;
    pool->options.workers = 1;
    assert_true(mock_pool_create(pool, ""));
    Client *neighbour = client_reset(pool, "a");
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Client *client = client_reset(pool, "a");
        mock_pool_wait(pool);
        client_step(pool, client, CASES[i][0]);
        assert_plays_on(pool, neighbour);
        assert_true(client->failed && client->is_fault);
        assert_contains(client->text, CASES[i][1]);
    }
}

static void a_worker_that_cannot_start_is_an_error(void **state) {
    static const char *const CASES[][2] = {
        {"exit", "cannot start: it exited with status 3"},
        {"junk", "cannot start: it printed \"Loading the kitchen...\""},
        {"refuse", "cannot start: no licence"},
        {"future", "speaks protocol 2, and this program speaks 1"},
        {"mute", "\"instructions\" to be a string"},
    };
    MockPool *pool = *state;
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        assert_false(mock_pool_create(pool, CASES[i][0]));
        assert_contains(pool->err.message, CASES[i][1]);
    }
    pool->options.timeout_s = 0.05;
    assert_false(mock_pool_create(pool, "hang"));
    assert_contains(pool->err.message, "cannot start: it gave no reply within 0.05 s");
    set(pool, "env.command=[\"./no-such-worker\"]");
    assert_refused(pool, "cannot run ./no-such-worker: no such file");
    set(pool, "env.command=[]");
    assert_refused(pool, "needs env.command");
}

static void bad_settings_are_refused_by_name(void **state) {
    MockPool *pool = *state;
    set(pool, "env.name=alfwrld");
    assert_refused(pool, "\"alfwrld\"; the known ones are chores, alfworld, ");
    set(pool, "env.name=alfworld");
    set(pool, "env.data=tests");
    assert_refused(pool, "holds ALFWorld's json_2.1.1/");
    assert_contains(pool->err.message, "tools/setup-env alfworld");
    set(pool, "env.train_split=valid_seen");
    assert_refused(pool, "valid_seen is for evaluation");
    set(pool, "env.train_split=valid_unseen");
    assert_refused(pool, "valid_unseen is for evaluation");
    set(pool, "env.train_split=valid_seen/");
    assert_refused(pool, "not the name of a folder");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        POOL_TEST(handshake_carries_settings_instructions_and_syntax),
        POOL_TEST(lists_tasks_by_split),
        POOL_TEST(plays_an_episode),
        POOL_TEST(workers_start_when_needed_and_share_the_episodes),
        POOL_TEST(a_group_stays_on_a_worker_that_shares_tasks),
        POOL_TEST(a_released_episode_gets_no_reply),
        POOL_TEST(a_reported_error_or_a_bad_member_costs_only_its_episode),
        POOL_TEST(a_worker_that_cannot_start_is_an_error),
        POOL_TEST(bad_settings_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
