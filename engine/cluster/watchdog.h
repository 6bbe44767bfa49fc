/* watchdog.h: a thread that ends the job early: on a signal, or when a rank fails, dies or hangs.
 *
 * It needs nothing of the main thread, which may be minutes into a step or stuck in a collective.
 * All news goes to rank 0, which says why the job ends, saves, and only then lets the others go,
 * since a launcher kills the rest when the first one exits. All exit with the same status. This is
 * the one place, beside main, where the process exits. */
#ifndef CLUSTER_WATCHDOG_H
#define CLUSTER_WATCHDOG_H
#include "engine/cluster/rendezvous.h"

enum { WATCH_STATUS_FAILED = 1, WATCH_STATUS_STOPPED = 75 };

typedef struct Watch Watch;

/* Until watch_start, when there is nothing to save, those of signals.h end the process at once. */
void watch_prepare(void);

/* One for each process. With `stops_on_signals` it takes those signals. The only rank of a job is
 * watched for hangs from here on. Borrows `placement`. */
bool watch_start(Watch **out, const Placement *placement, double timeout_s, bool stops_on_signals,
                 Error *err);
/* Begins to watch the other ranks. Borrows `links` until watch_stop. */
void watch_links(Watch *watch, const Link *links);
/* After the ranks' last exchange. Accepts NULL. */
void watch_stop(Watch *watch);

/* Runs on the watch's thread, and so must not use a device. */
typedef bool WatchSave(void *user, Error *err);
/* `save` may be NULL. */
void watch_on_end(Watch *watch, WatchSave *save, void *user);
/* Between these two, the job does not end and `save` does not run. After a signal, watch_hold and
 * watch_set_waiting do not return. */
void watch_hold(Watch *watch);
void watch_release(Watch *watch);

/* Says whether the main thread is waiting for other ranks, which is no hang of its own. */
void watch_set_waiting(Watch *watch, bool is_waiting);

/* Ends the job on all ranks. */
__attribute__((noreturn)) void watch_fail(Watch *watch, int status, const Error *err);
/* For a thread that has lost a connection, whose cause the watch will find. */
__attribute__((noreturn)) void watch_await_end(void);

#endif
