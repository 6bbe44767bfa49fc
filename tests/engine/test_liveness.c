/* Who is blamed for a hang, on a clock of the test's own. */
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/cluster/watchdog.h"
#include "tests/engine/rig.h"

enum { N_RANKS = 3, TIMEOUT_S = 10 };
typedef enum { WORKS, WAITS, STALLS, IS_SILENT } Conduct;

/* The verdict within three time-outs, or "" if there is none. */
static const char *judge(const Conduct conduct[N_RANKS]) {
    Link links[N_RANKS] = {{.host = "a"}, {.host = "b"}, {.host = "c"}};
    Liveness ranks[N_RANKS] = {0};
    for (int now = 1; now <= 3 * TIMEOUT_S; now++) {
        for (int r = 0; r < N_RANKS; r++)
            if (now == 1 || conduct[r] != IS_SILENT)
                liveness_update(&ranks[r],
                                (Heartbeat){conduct[r] == WORKS ? (uint64_t)now : 1,
                                            conduct[r] == WAITS || conduct[r] == IS_SILENT},
                                now);
        if (liveness_check_each(ranks, links, N_RANKS, now, TIMEOUT_S, &failure) &&
            liveness_check_all(ranks, N_RANKS, now, TIMEOUT_S, &failure))
            continue;
        assert_int_equal(now, TIMEOUT_S + 2);
        return failure.message;
    }
    return "";
}

static void ranks_may_wait_for_one_that_works(void **state) {
    (void)state;
    assert_string_equal(judge((Conduct[]){WAITS, WORKS, WAITS}), "");
}

static void the_rank_that_is_waited_for_is_named(void **state) {
    (void)state;
    assert_non_null(
        strstr(judge((Conduct[]){WAITS, WAITS, STALLS}), "rank 2 on c hangs: no progress"));
    assert_non_null(
        strstr(judge((Conduct[]){WAITS, IS_SILENT, WAITS}), "rank 1 on b hangs: no answer"));
}

static void a_collective_that_hangs_blames_the_network(void **state) {
    (void)state;
    assert_non_null(strstr(judge((Conduct[]){WAITS, WAITS, WAITS}), "all ranks have waited"));
}

/* The status of a lone rank that computes for two time-outs without a beat. */
static int compute_under_watch(bool is_on_cpu) {
    pid_t child = fork();
    if (child == 0) {
        Watchdog *watchdog = NULL;
        const Placement placement = {.n_ranks = 1};
        if (!watchdog_start(&watchdog, &placement, 1, false, &failure)) _exit(2);
        if (is_on_cpu) heartbeat_follow_cpu_time();
        double end = clock_seconds() + (is_on_cpu ? 2 : 60);
        while (clock_seconds() < end) continue;
        _exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void computing_is_progress_but_spinning_on_a_gpu_is_not(void **state) {
    (void)state;
    assert_int_equal(compute_under_watch(true), 0);
    assert_int_equal(compute_under_watch(false), WATCHDOG_STATUS_FAILED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_may_wait_for_one_that_works),
        cmocka_unit_test(the_rank_that_is_waited_for_is_named),
        cmocka_unit_test(a_collective_that_hangs_blames_the_network),
        cmocka_unit_test(computing_is_progress_but_spinning_on_a_gpu_is_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
