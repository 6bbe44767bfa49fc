#include "engine/cluster/watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/cluster/liveness.h"
#include "engine/cluster/signals.h"
#include "engine/cluster/wire.h"

enum { FAREWELL_S = 2, MIN_SAVE_S = 60, DEATH_SHOWS_MS = 200 };
static const double MAX_BEAT_S = 1, BEATS_PER_TIMEOUT = 10;

/* What travels between watches. To rank 0, an end is a request; from it, an order. */
typedef struct {
    Vitals vitals;
    bool is_saving; /* rank 0 will now be silent until it orders the end */
    bool is_end;
    int32_t status; /* of the end */
    Error cause;    /* sent only with an end */
} Notice;

struct Watch {
    const Placement *placement;
    double timeout_s, beat_s;
    pthread_t thread;

    pthread_mutex_t hold; /* also guards these two */
    WatchSave *save;
    void *user;

    /* From the main thread: */
    _Atomic(const Link *) links;
    atomic_bool is_waiting, has_request;
    Notice request;

    /* The thread's own: */
    Liveness *ranks;
    double now, told_at;
    uint64_t cpu_ticks; /* when the main thread was last seen not to wait, which may spin */
    bool has_asked;     /* rank 0 for an end */
    bool awaits_save;
};

/* A byte in this pipe wakes the thread. It stays open, as a handler may run at any time. */
static int bell[2];
static atomic_int caught_signal;

static void ring(void) {
    int saved = errno;
    ssize_t n_written = write(bell[1], "", 1); /* a full pipe has rung already */
    (void)n_written;
    errno = saved;
}

static void on_signal(int number) {
    atomic_store(&caught_signal, number);
    ring();
}

/* The ranks that this one is connected to are [first_peer, end_of_peers). */
static int first_peer(const Watch *watch) { return watch->placement->rank == 0; }

static int end_of_peers(const Watch *watch) {
    return !watch->links ? 0 : watch->placement->rank == 0 ? watch->placement->n_ranks : 1;
}

static int socket_of(const Watch *watch, int rank) {
    return watch->links[rank].sockets[CHANNEL_WATCH];
}

static void tell_peers(const Watch *watch, const Notice *notice) {
    size_t n_bytes = notice->is_end ? sizeof *notice : offsetof(Notice, cause);
    for (int rank = first_peer(watch); rank < end_of_peers(watch); rank++)
        send(socket_of(watch, rank), notice, n_bytes, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static bool read_notice(const Watch *watch, int rank, Notice *notice) {
    int fd = socket_of(watch, rank);
    return wire_read(fd, notice, offsetof(Notice, cause)) &&
           (!notice->is_end ||
            wire_read(fd, &notice->cause, sizeof *notice - offsetof(Notice, cause)));
}

/* Closing with signs of life still unread would reset a connection, and could lose the order. */
static void dismiss_peers(const Watch *watch, int status) {
    tell_peers(watch, &(Notice){.is_end = true, .status = status});
    double deadline = clock_seconds() + FAREWELL_S;
    Notice notice;
    for (int rank = first_peer(watch); rank < end_of_peers(watch); rank++) {
        wire_set_timeout(socket_of(watch, rank), 0.1);
        while (clock_seconds() < deadline && read_notice(watch, rank, &notice)) continue;
    }
}

/* The file system may hang too. */
static void limit_save(const Watch *watch, unsigned more_s) {
    signals_limit_save((unsigned)MAX(watch->timeout_s, MIN_SAVE_S) + more_s, WATCH_STATUS_FAILED);
}

/* A main thread that hangs with the hold will not give it up. */
static bool take_hold(Watch *watch) {
    const Liveness *own = &watch->ranks[watch->placement->rank];
    if (watch->now - own->advanced_at <= watch->timeout_s)
        return pthread_mutex_lock(&watch->hold) == 0;
    if (pthread_mutex_trylock(&watch->hold) == 0) return true;
    log_error("a write to run.dir does not return, so nothing more can be saved");
    return false;
}

static bool save_here(const Watch *watch) {
    Error err;
    if (watch->save(watch->user, &err)) return true;
    log_error("%s", err.message);
    return false;
}

/* For when a SIGKILL is close behind. The child has its own session and its own CPU time. It shares
 * the lock on run.dir, so no other job starts there before it is done. */
static bool save_in_child(const Watch *watch) {
    pid_t child = fork();
    if (child < 0) return save_here(watch);
    if (child == 0) {
        setsid();
        limit_save(watch, 0);
        _exit(!save_here(watch));
    }
    int status = 1;
    waitpid(child, &status, 0);
    return status == 0;
}

__attribute__((noreturn)) static void end_job(Watch *watch, int status, const Error *cause) {
    const Placement *placement = watch->placement;
    limit_save(watch, 0);
    if (placement->rank == 0) tell_peers(watch, &(Notice){.is_saving = true});
    log_error("%s", cause->message);
    bool is_short_of_time = placement->kills_soon || caught_signal == SIGXCPU;
    bool is_saved =
        take_hold(watch) && (!watch->save || (is_short_of_time ? save_in_child : save_here)(watch));
    if (!is_saved && status == WATCH_STATUS_STOPPED) status = WATCH_STATUS_FAILED;
    if (placement->rank == 0) dismiss_peers(watch, status);
    _exit(status);
}

/* Returns whether rank 0 has said that the job is done. `end` gets the gravest request. */
static bool listen_to(Watch *watch, int rank, Notice *end) {
    Notice notice;
    if (!read_notice(watch, rank, &notice)) {
        error_write(&notice.cause, "rank %d on %s died, or its connection broke", rank,
                    watch->links[rank].host);
        end_job(watch, WATCH_STATUS_FAILED, &notice.cause);
    }
    if (notice.is_saving) {
        watch->awaits_save = true;
        limit_save(watch, FAREWELL_S);
    } else if (!notice.is_end) {
        liveness_update(&watch->ranks[rank], notice.vitals, watch->now);
    } else if (rank > 0) {
        if (!end->is_end || end->status == WATCH_STATUS_STOPPED) *end = notice;
    } else if (notice.status != 0) {
        _exit(notice.status);
    }
    return notice.is_end && rank == 0;
}

/* The rendezvous has its own time-out. */
static bool has_begun(const Watch *watch) { return watch->links || watch->placement->n_ranks == 1; }

/* By Ctrl-S or a pager, for which a lone rank may wait as long as its user likes. */
static bool is_output_paused(const Watch *watch) {
    struct pollfd outputs[] = {{.fd = STDOUT_FILENO, .events = POLLOUT},
                               {.fd = STDERR_FILENO, .events = POLLOUT}};
    return watch->placement->n_ranks == 1 && poll(outputs, 2, 0) < 2;
}

/* Waits for news, for at most a beat. The watch's clock stands while the whole job is suspended. */
static bool listen_to_all(Watch *watch, Notice *end) {
    struct pollfd polled[1 + MAX_RANKS] = {{.fd = bell[0], .events = POLLIN}};
    int first = first_peer(watch), n_peers = MAX(0, end_of_peers(watch) - first);
    for (int i = 0; i < n_peers; i++)
        polled[1 + i] = (struct pollfd){.fd = socket_of(watch, first + i), .events = POLLIN};
    double start = clock_seconds();
    bool is_timed = has_begun(watch);
    if (poll(polled, 1 + (nfds_t)n_peers, (int)(watch->beat_s * 1000)) < 0) return false;
    if (is_timed && !is_output_paused(watch))
        watch->now += MIN(clock_seconds() - start, 2 * watch->beat_s);

    char rings[64];
    while (read(bell[0], rings, sizeof rings) > 0) continue;
    for (int i = 0; i < n_peers; i++)
        if (polled[1 + i].revents && listen_to(watch, first + i, end)) return true;
    return false;
}

/* A library may report a peer's death as a failure of its own, a moment before it shows here. */
static void look_for_deaths(Watch *watch) {
    poll(NULL, 0, DEATH_SHOWS_MS);
    for (int rank = first_peer(watch); rank < end_of_peers(watch); rank++)
        while (poll(&(struct pollfd){.fd = socket_of(watch, rank), .events = POLLIN}, 1, 0) > 0)
            listen_to(watch, rank, &(Notice){0});
}

static void take_own_request(const Watch *watch, Notice *end) {
    int number = atomic_load(&caught_signal), rank = watch->placement->rank;
    if (number) {
        *end = (Notice){.is_end = true, .status = WATCH_STATUS_STOPPED};
        error_write(&end->cause, "stopped by signal %d (%s); the same command carries on", number,
                    strsignal(number));
    } else if (watch->has_request) {
        *end = watch->request;
    }
    if (end->is_end && rank > 0)
        error_prepend(&end->cause, "rank %d on %s", rank, watch->placement->host);
}

static void check_liveness(Watch *watch) {
    Notice beat = {.vitals = {.is_waiting = watch->is_waiting}};
    if (!beat.vitals.is_waiting) watch->cpu_ticks = pulse_cpu_ticks();
    /* Second, as the beat comes before the end of a wait. */
    beat.vitals.n_beats = pulse_count() + watch->cpu_ticks;
    int rank = watch->placement->rank, n_ranks = MAX(1, end_of_peers(watch));
    liveness_update(&watch->ranks[rank], beat.vitals, watch->now);
    if (watch->now - watch->told_at >= watch->beat_s) {
        beat.vitals.is_waiting |= rank == 0; /* it judges its own progress, and saves */
        tell_peers(watch, &beat);
        watch->told_at = watch->now;
    }
    for (int r = first_peer(watch); r < end_of_peers(watch); r++)
        watch->ranks[r].is_cut_off = wire_silence_s(socket_of(watch, r)) > watch->timeout_s / 2;
    Link alone;
    memcpy(alone.host, watch->placement->host, sizeof alone.host);
    Error cause;
    if (!liveness_check_each(watch->ranks, watch->links ? watch->links : &alone, n_ranks,
                             watch->now, watch->timeout_s, &cause) ||
        (rank == 0 &&
         !liveness_check_all(watch->ranks, n_ranks, watch->now, watch->timeout_s, &cause)))
        end_job(watch, WATCH_STATUS_FAILED, &cause);
}

static void *keep_watch(void *user) {
    Watch *watch = user;
    for (Notice end = {0}; !listen_to_all(watch, &end); end.is_end = false) {
        if (!end.is_end && !watch->has_asked) take_own_request(watch, &end);
        bool decides = watch->placement->rank == 0 || !watch->links;
        if (end.is_end && decides) {
            if (end.status == WATCH_STATUS_FAILED && watch->links) look_for_deaths(watch);
            if (end.status != 0) end_job(watch, end.status, &end.cause);
            dismiss_peers(watch, 0);
            break;
        }
        if (end.is_end && end.status != 0) tell_peers(watch, &end);
        watch->has_asked |= end.is_end;
        if (has_begun(watch) && !watch->awaits_save) check_liveness(watch);
    }
    return NULL;
}

static void stop_at_once(int number) {
    (void)number;
    _exit(WATCH_STATUS_STOPPED);
}

void watch_prepare(void) { signals_catch(stop_at_once); }

bool watch_start(Watch **out, const Placement *placement, double timeout_s, bool stops_on_signals,
                 Error *err) {
    Watch *watch = *out = NEW(Watch);
    *watch = (Watch){.placement = placement,
                     .timeout_s = timeout_s,
                     .beat_s = MIN(MAX_BEAT_S, timeout_s / BEATS_PER_TIMEOUT),
                     .hold = PTHREAD_MUTEX_INITIALIZER,
                     .ranks = NEW_ARRAY(Liveness, placement->n_ranks)};
    int status = pipe2(bell, O_CLOEXEC | O_NONBLOCK) == 0
                     ? pthread_create(&watch->thread, NULL, keep_watch, watch)
                     : errno;
    if (status == 0) {
        if (stops_on_signals) signals_catch(on_signal);
        return true;
    }
    free(watch->ranks);
    free(watch);
    *out = NULL;
    return error_set(err, "cannot start a thread: %s", strerror(status));
}

void watch_links(Watch *watch, const Link *links) {
    for (int rank = 0; rank < watch->placement->n_ranks; rank++)
        if (links[rank].sockets[CHANNEL_WATCH] >= 0)
            wire_set_timeout(links[rank].sockets[CHANNEL_WATCH], watch->timeout_s);
    watch->links = links;
    ring();
}

static void request_end(Watch *watch, int status, const Error *cause) {
    watch->request = (Notice){.is_end = true, .status = status, .cause = *cause};
    watch->has_request = true;
    watch->is_waiting = true;
    ring();
}

void watch_stop(Watch *watch) {
    if (!watch) return;
    request_end(watch, 0, &(Error){0});
    pthread_join(watch->thread, NULL);
    free(watch->ranks);
    free(watch);
}

void watch_on_end(Watch *watch, WatchSave *save, void *user) {
    watch_hold(watch);
    watch->save = save;
    watch->user = user;
    watch_release(watch);
}

/* Slurm signals the environment's workers too. What the main thread has made of their deaths must
 * reach neither the other ranks nor the records. */
static void halt_if_signalled(void) {
    if (atomic_load(&caught_signal)) watch_await_end();
}

void watch_hold(Watch *watch) {
    halt_if_signalled();
    pthread_mutex_lock(&watch->hold);
}

void watch_release(Watch *watch) { pthread_mutex_unlock(&watch->hold); }

void watch_set_waiting(Watch *watch, bool is_waiting) {
    pulse_beat();
    watch->is_waiting = is_waiting;
    halt_if_signalled();
}

void watch_fail(Watch *watch, int status, const Error *err) {
    request_end(watch, status, err);
    watch_await_end();
}

void watch_await_end(void) {
    for (;;) pause();
}
