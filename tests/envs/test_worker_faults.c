/* Workers that hang, die, flood or print, and waits that are not a worker's fault. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/envs/mock_pool.h"

enum { TIMEOUT_S = 1, BLOCKED_US = 1200000, BULK_BYTES = 1 << 20 };

static void start_clients(MockPool *pool, int n_workers, int n_clients) {
    pool->options.workers = n_workers;
    assert_true(mock_pool_create(pool, ""));
    for (int i = 0; i < n_clients; i++) client_reset(pool, "a");
    mock_pool_wait(pool);
}

/* Larger than a pipe, so that it cannot be sent or echoed while the loop is blocked. */
static char *bulky_action(void) { return text_format("%*s", BULK_BYTES, "end"); }

/* The first worker has the culprit, an episode queued behind it and one that is between turns.
 * Those two cannot be replayed, since the mock's observations hold its process id. */
static void check_fault(MockPool *pool, const char *action, const char *cause) {
    start_clients(pool, 2, 5);
    Client *culprit = &pool->clients[0], *elsewhere = &pool->clients[1];
    Client *queued = &pool->clients[2], *resting = &pool->clients[4];
    char *bulk = bulky_action();
    client_step(pool, culprit, action);
    client_step(pool, queued, bulk);
    free(bulk);
    assert_plays_on(pool, elsewhere);
    client_step(pool, resting, "wait");
    mock_pool_wait(pool);
    for (Client *client = culprit; client <= resting; client += 2) {
        assert_true(client->failed && client->is_fault);
        assert_contains(client->text, cause);
        client_release(pool, client);
    }

    Client *next = client_reset(pool, "a");
    mock_pool_wait(pool);
    assert_true(next->pid != culprit->pid && next->pid != elsewhere->pid);
    assert_plays_on(pool, next);
    assert_plays_on(pool, elsewhere);
    mock_pool_close(pool);
}

static void a_worker_that_dies_is_replaced(void **state) {
    check_fault(*state, "exit", "exited with status 3; its stderr ends:\nxxx");
    check_fault(*state, "exit", "xxx\nlast words");
    check_fault(*state, "signal", "died of signal 15");
}

static void a_worker_that_prints_is_replaced(void **state) {
    check_fault(*state, "junk", "printed \"Loading the kitchen...\" to stdout");
    check_fault(*state, "json junk", "not the reply that was due");
    check_fault(*state, "binary junk", "printed \"\xef\xbf\xbd\xef\xbf\xbd\" to stdout");
    check_fault(*state, "flood", "a line above the limit of 16777216 bytes");
}

static void a_worker_that_hangs_is_replaced(void **state) {
    MockPool *pool = *state;
    pool->options.timeout_s = TIMEOUT_S;
    check_fault(pool, "hang", "no reply within 1 s (env.timeout_s)");
}

static void closed_pipes_and_chatter_do_not_hide_a_hang(void **state) {
    static const char *const FAULTS[] = {"close stdin", "close stdout", "chatter"};
    MockPool *pool = *state;
    pool->options.timeout_s = TIMEOUT_S;
    start_clients(pool, COUNT_OF(FAULTS), COUNT_OF(FAULTS) + 1);
    for (size_t i = 0; i < COUNT_OF(FAULTS); i++) client_step(pool, &pool->clients[i], FAULTS[i]);
    char *bulk = bulky_action(); /* for the worker that stopped reading */
    client_step(pool, &pool->clients[COUNT_OF(FAULTS)], bulk);
    free(bulk);
    mock_pool_wait(pool);
    for (size_t i = 0; i < pool->n_clients; i++)
        assert_contains(pool->clients[i].text, "no reply within");
    assert_contains(pool->clients[2].text, "still here");
}

static void a_reply_before_death_counts_and_writing_to_the_dead_is_safe(void **state) {
    MockPool *pool = *state;
    start_clients(pool, 1, 2);
    Client *first = &pool->clients[0], *second = &pool->clients[1];
    client_step(pool, first, "reply and exit");
    siginfo_t ended;
    assert_int_equal(waitid(P_PID, (id_t)first->pid, &ended, WEXITED | WNOWAIT), 0);
    client_step(pool, second, "wait");
    mock_pool_wait(pool);
    assert_false(first->failed);
    assert_contains(second->text, "exited with status 4");
}

static void waiting_in_the_queue_is_not_a_time_out(void **state) {
    MockPool *pool = *state;
    pool->options.timeout_s = TIMEOUT_S;
    start_clients(pool, 1, 9);
    for (size_t i = 0; i < pool->n_clients; i++) client_step(pool, &pool->clients[i], "slow");
    int n_passes = mock_pool_wait(pool);
    for (size_t i = 0; i < pool->n_clients; i++) assert_false(pool->clients[i].failed);
    assert_in_range(n_passes, 1, 200); /* a loop that did not block would make thousands */
}

static void a_blocked_loop_is_not_a_time_out(void **state) {
    MockPool *pool = *state;
    pool->options.timeout_s = TIMEOUT_S;
    start_clients(pool, 5, 5);
    Client *clients = pool->clients, *hung = &clients[4];
    char *bulk = bulky_action();
    client_step(pool, &clients[0], "wait");
    client_step(pool, &clients[1], "noise"); /* fills stderr before it can reply */
    client_step(pool, &clients[2], bulk);
    client_step(pool, hung, "hang");
    free(bulk);
    usleep(BLOCKED_US);
    client_step(pool, &clients[3], "slow"); /* sent while the loop's clock is stale */
    mock_pool_wait(pool);
    for (Client *client = clients; client < hung; client++) assert_false(client->failed);
    assert_true(text_ends_with(clients[2].text, " end"));
    assert_true(hung->failed);
}

static void assert_next_process_was_killed(void) {
    int status = 0;
    assert_true(wait(&status) > 0);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static void destroy_ends_a_lingering_worker_and_its_children(void **state) {
    MockPool *pool = *state;
    assert_true(mock_pool_create(pool, "linger"));
    Client *client = client_reset(pool, "a");
    mock_pool_wait(pool);
    client_step(pool, client, "fork");
    mock_pool_wait(pool);
    mock_pool_close(pool);
    assert_next_process_was_killed();
}

static void workers_die_with_a_program_that_is_killed(void **state) {
    MockPool *pool = *state;
    if (fork() == 0) {
        if (uv_loop_fork(&pool->loop) == 0 && mock_pool_create(pool, "linger")) raise(SIGKILL);
        _exit(1);
    }
    assert_next_process_was_killed();
    assert_next_process_was_killed();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        POOL_TEST(a_worker_that_dies_is_replaced),
        POOL_TEST(a_worker_that_prints_is_replaced),
        POOL_TEST(a_worker_that_hangs_is_replaced),
        POOL_TEST(closed_pipes_and_chatter_do_not_hide_a_hang),
        POOL_TEST(a_reply_before_death_counts_and_writing_to_the_dead_is_safe),
        POOL_TEST(waiting_in_the_queue_is_not_a_time_out),
        POOL_TEST(a_blocked_loop_is_not_a_time_out),
        POOL_TEST(destroy_ends_a_lingering_worker_and_its_children),
        POOL_TEST(workers_die_with_a_program_that_is_killed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
