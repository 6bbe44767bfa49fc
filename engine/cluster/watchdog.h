/* watchdog.h: a thread that ends the job early: on a signal, or when a rank fails, dies or hangs.
 *
 * It needs nothing of the main thread, which may be minutes into a step or stuck in a collective.
 * Every failure goes to rank 0, which says why the job ends, saves, and only then lets the others
 * go, since a launcher kills the rest when the first one exits. All exit with the same status. This
 * is the one place, beside main, where the process exits. */
#ifndef CLUSTER_WATCHDOG_H
#define CLUSTER_WATCHDOG_H
#include "engine/cluster/rendezvous.h"

enum { WATCHDOG_STATUS_FAILED = 1, WATCHDOG_STATUS_STOPPED = 75 };

typedef struct Watchdog Watchdog;

/* From now until watchdog_start, while there is nothing to save, a stop signal (SIGTERM, SIGINT and
 * the like) ends the process at once. */
void watchdog_prepare(void);

/* One for each process. With `stops_on_signals` it takes those signals. The only rank of a job is
 * watched for hangs from here on. Borrows `placement`. */
bool watchdog_start(Watchdog **out, const Placement *placement, double timeout_s,
                    bool stops_on_signals, Error *err);
/* Begins to monitor the other ranks. Borrows `links` until watchdog_stop. */
void watchdog_add_peers(Watchdog *watchdog, const Link *links);
/* After the ranks' last collective. Accepts NULL. */
void watchdog_stop(Watchdog *watchdog);

/* Runs on the watchdog's thread, and so may only peek at a device. */
typedef bool WatchdogSave(void *user, Error *err);
/* `save` may be NULL. */
void watchdog_on_end(Watchdog *watchdog, WatchdogSave *save, void *user);
/* Between these two, the job does not end and `save` does not run. After a signal, watchdog_hold
 * and watchdog_set_waiting do not return. */
void watchdog_hold(Watchdog *watchdog);
void watchdog_release(Watchdog *watchdog);

/* For a job whose state is sharded over the ranks' devices. It is then saved only if all ranks are
 * there, and none is in a critical section. Each rank but 0 gives watchdog_on_end the function that
 * writes its shard. */

/* A save may take `more_s` longer than otherwise. A child process can read only a host's memory. */
void watchdog_expect_shards(Watchdog *watchdog, double more_s, bool may_fork);
/* Between these two a stop waits, and a failure saves nothing. Neither returns once the job is
 * ending. */
void watchdog_enter_critical(Watchdog *watchdog);
void watchdog_leave_critical(Watchdog *watchdog);
/* Whether rank 0's watchdog has begun to end the job, outside any critical section. */
bool watchdog_is_ending(const Watchdog *watchdog);
/* For its `save`: calls `own` while the other ranks write their shards, and waits for them. */
bool watchdog_save_shards(Watchdog *watchdog, WatchdogSave *own, void *user, Error *err);

/* Says whether the main thread is waiting for other ranks, which is no hang of its own. */
void watchdog_set_waiting(Watchdog *watchdog, bool is_waiting);

/* Ends the job on all ranks. */
__attribute__((noreturn)) void watchdog_fail(Watchdog *watchdog, int status, const Error *err);
/* For a thread that has lost a connection, whose cause the watchdog will find. */
__attribute__((noreturn)) void watchdog_await_end(void);

/* The rule for a hang, apart from any thread or clock. A rank may wait for the others as long as
 * any of them makes progress. */

/* What a rank says of its main thread. */
typedef struct {
    uint64_t n_beats; /* grows while it makes progress */
    bool is_waiting;  /* for other ranks */
} Heartbeat;

/* Times are in seconds since the ranks met. All zeros to begin with. */
typedef struct {
    Heartbeat heartbeat;
    double heard_at, advanced_at;
    bool is_cut_off; /* even its kernel, which answers for a frozen process, is silent */
} Liveness;

void liveness_update(Liveness *liveness, Heartbeat heartbeat, double now);

/* Fails, naming the rank, if one of the first `n_ranks` is silent, or works without progress, for
 * `timeout_s`. */
bool liveness_check_each(const Liveness *ranks, const Link *links, int n_ranks, double now,
                         double timeout_s, Error *err);
/* Fails if all have been waiting for each other as long. */
bool liveness_check_all(const Liveness *ranks, int n_ranks, double now, double timeout_s,
                        Error *err);

#endif
