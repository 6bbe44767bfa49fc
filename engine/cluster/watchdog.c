#include "engine/cluster/watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/cluster/wire.h"

/* Signals, by which terminals, schedulers, launchers and ulimit announce the end */

static const int STOP_SIGNALS[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,   SIGUSR1,
                                   SIGUSR2, SIGALRM, SIGXCPU, SIGVTALRM, SIGPWR};

/* The kernel sends SIGXCPU at the soft limit and SIGKILL at the hard one, and `ulimit -t` makes
 * them equal. The margin lets a step that is being recorded finish. */
static void leave_cpu_time_to_save(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_CPU, &limit) != 0 || limit.rlim_max == RLIM_INFINITY ||
        limit.rlim_cur < limit.rlim_max)
        return;
    limit.rlim_cur -= MAX(limit.rlim_max / 10, MIN(limit.rlim_max / 2, 2));
    setrlimit(RLIMIT_CPU, &limit);
}

/* Gives them all to `handler`, but for a SIGHUP that is ignored, as under nohup. */
static void catch_signals(void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART}, hangup;
    sigaction(SIGHUP, NULL, &hangup);
    for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS); i++)
        if (STOP_SIGNALS[i] != SIGHUP || hangup.sa_handler != SIG_IGN)
            sigaction(STOP_SIGNALS[i], &action, NULL);
    leave_cpu_time_to_save();
    /* A log that nobody reads any more, or a limit on file sizes, must not prevent a save. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

static void give_up(int number, siginfo_t *info, void *context) {
    (void)number, (void)context;
    if (info->si_code != SI_KERNEL) return; /* a scheduler's, and not the alarm */
    static const char LINE[] = "twinroll: the save did not end in time (cluster.timeout_s)\n";
    if (poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, 0) > 0) {
        ssize_t n_written = write(STDERR_FILENO, LINE, sizeof LINE - 1);
        (void)n_written;
    }
    _exit(WATCHDOG_STATUS_FAILED);
}

/* Ends the process as failed after so many seconds, whatever it is stuck in. */
static void set_exit_alarm(unsigned limit_s) {
    alarm(limit_s);
    sigaction(SIGALRM,
              &(struct sigaction){.sa_sigaction = give_up, .sa_flags = SA_SIGINFO | SA_RESTART},
              NULL);
}

/* Detecting a hang */

void liveness_update(Liveness *liveness, Heartbeat heartbeat, double now) {
    if (heartbeat.n_beats != liveness->heartbeat.n_beats) liveness->advanced_at = now;
    liveness->heard_at = now;
    liveness->heartbeat = heartbeat;
}

bool liveness_check_each(const Liveness *ranks, const Link *links, int n_ranks, double now,
                         double timeout_s, Error *err) {
    for (int r = 0; r < n_ranks; r++) {
        const Liveness *rank = &ranks[r];
        if (now - (rank->heartbeat.is_waiting ? rank->heard_at : rank->advanced_at) <= timeout_s)
            continue;
        if (rank->is_cut_off)
            return error_set(err,
                             "rank %d on %s is cut off: the network or that node has been down "
                             "for %g s (cluster.timeout_s)",
                             r, links[r].host, timeout_s);
        bool is_silent = now - rank->heard_at > timeout_s / 2;
        return error_set(err, "rank %d on %s hangs: %s for %g s (cluster.timeout_s)", r,
                         links[r].host, is_silent ? "no answer" : "no progress", timeout_s);
    }
    return true;
}

bool liveness_check_all(const Liveness *ranks, int n_ranks, double now, double timeout_s,
                        Error *err) {
    for (int r = 0; r < n_ranks; r++)
        if (!ranks[r].heartbeat.is_waiting || now - ranks[r].advanced_at <= timeout_s ||
            now - ranks[r].heard_at > timeout_s / 2)
            return true;
    return error_set(err,
                     "all ranks have waited for each other for %g s (cluster.timeout_s): check the "
                     "network between them, on GPUs with NCCL_DEBUG=INFO",
                     timeout_s);
}

/* The thread */

enum { SHUTDOWN_S = 2, MIN_SAVE_S = 60, DEATH_SHOWS_MS = 200 };
static const double MAX_BEAT_S = 1, BEATS_PER_TIMEOUT = 10;

/* What the watchdogs of the ranks send each other. To rank 0, an end is a request; from it, an
 * order. */
typedef struct {
    Heartbeat heartbeat;
    bool is_saving; /* rank 0 will now be silent until it orders the end */
    bool is_shard;  /* rank 0 asks for this rank's; the answer is an end too */
    bool is_end;
    int32_t status; /* of the end */
    Error cause;    /* sent only with an end */
} WatchdogMessage;

/* Whichever thread leaves SECTION_NONE first decides whether a stop comes before a critical section
 * or after it. */
typedef enum { SECTION_NONE, SECTION_CRITICAL, SECTION_STOP_WAITS, SECTION_ENDING } Section;

struct Watchdog {
    const Placement *placement;
    double timeout_s, beat_s;
    pthread_t thread;

    pthread_mutex_t hold; /* also guards these two */
    WatchdogSave *save;
    void *user;

    /* From the main thread: */
    _Atomic(const Link *) links;
    atomic_bool is_waiting, has_request;
    WatchdogMessage request;
    atomic_bool is_sharded; /* set after the next two */
    unsigned shards_s;
    bool may_fork;

    /* Of both: */
    _Atomic(Section) section;
    atomic_bool has_asked; /* rank 0 for an end */

    /* The thread's own: */
    Liveness *ranks;
    double now, sent_at;
    uint64_t cpu_ticks; /* when the main thread was last seen not to wait, which may spin */
    bool awaits_save, has_lost_peer;
    WatchdogMessage waiting_stop;
};

/* A byte in this pipe wakes the thread. It stays open, as a handler may run at any time. */
static int wake_pipe[2];
static atomic_int caught_signal;

static void wake_thread(void) {
    int saved = errno;
    ssize_t n_written = write(wake_pipe[1], "", 1); /* a full pipe wakes it anyway */
    (void)n_written;
    errno = saved;
}

static void on_signal(int number) {
    atomic_store(&caught_signal, number);
    wake_thread();
}

/* The ranks that this one is connected to are [first_peer, end_of_peers). */
static int first_peer(const Watchdog *watchdog) { return watchdog->placement->rank == 0; }

static int end_of_peers(const Watchdog *watchdog) {
    return !watchdog->links ? 0 : watchdog->placement->rank == 0 ? watchdog->placement->n_ranks : 1;
}

static int socket_of(const Watchdog *watchdog, int rank) {
    return watchdog->links[rank].sockets[CHANNEL_WATCHDOG];
}

static void send_to_peers(const Watchdog *watchdog, const WatchdogMessage *message) {
    size_t n_bytes = message->is_end ? sizeof *message : offsetof(WatchdogMessage, cause);
    for (int rank = first_peer(watchdog); rank < end_of_peers(watchdog); rank++)
        send(socket_of(watchdog, rank), message, n_bytes, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static bool read_message(const Watchdog *watchdog, int rank, WatchdogMessage *message) {
    int fd = socket_of(watchdog, rank);
    return wire_read(fd, message, offsetof(WatchdogMessage, cause)) &&
           (!message->is_end ||
            wire_read(fd, &message->cause, sizeof *message - offsetof(WatchdogMessage, cause)));
}

/* Closing with heartbeats still unread would reset a connection, and could lose the order. */
static void stop_peers(const Watchdog *watchdog, int status) {
    send_to_peers(watchdog, &(WatchdogMessage){.is_end = true, .status = status});
    double deadline = clock_seconds() + SHUTDOWN_S;
    WatchdogMessage message;
    for (int rank = first_peer(watchdog); rank < end_of_peers(watchdog); rank++) {
        wire_set_timeout(socket_of(watchdog, rank), 0.1);
        while (clock_seconds() < deadline && read_message(watchdog, rank, &message)) continue;
    }
}

/* The file system may hang too. */
static void limit_save(const Watchdog *watchdog, unsigned more_s) {
    set_exit_alarm((unsigned)MAX(watchdog->timeout_s, MIN_SAVE_S) + more_s +
                   (watchdog->is_sharded ? watchdog->shards_s : 0));
}

/* A main thread that hangs with the hold will not give it up. */
static bool take_hold(Watchdog *watchdog) {
    const Liveness *own = &watchdog->ranks[watchdog->placement->rank];
    if (watchdog->now - own->advanced_at <= watchdog->timeout_s)
        return pthread_mutex_lock(&watchdog->hold) == 0;
    if (pthread_mutex_trylock(&watchdog->hold) == 0) return true;
    log_error("a write to run.dir does not return, so nothing more can be saved");
    return false;
}

static bool save_and_log(const Watchdog *watchdog) {
    Error err;
    if (!watchdog->save || watchdog->save(watchdog->user, &err)) return true;
    log_error("%s", err.message);
    return false;
}

static bool save_and_answer(const Watchdog *watchdog) {
    WatchdogMessage answer = {.is_shard = true, .is_end = true, .cause = {"it has no state"}};
    answer.status = !watchdog->save || !watchdog->save(watchdog->user, &answer.cause);
    send_to_peers(watchdog, &answer);
    return answer.status == 0;
}

/* Where a SIGKILL is close behind, a child saves, which has its own session and its own CPU time.
 * It shares the lock on run.dir, so no other job starts there before it is done. */
static bool run_save(const Watchdog *watchdog, bool (*save)(const Watchdog *)) {
    bool is_short_of_time = watchdog->placement->kills_soon || caught_signal == SIGXCPU;
    bool may_fork = watchdog->save && (!watchdog->is_sharded || watchdog->may_fork);
    pid_t child = is_short_of_time && may_fork ? fork() : -1;
    if (child < 0) return save(watchdog);
    if (child == 0) {
        setsid();
        limit_save(watchdog, 0);
        _exit(!save(watchdog));
    }
    int status = 1;
    waitpid(child, &status, 0);
    return status == 0;
}

static bool change_section(Watchdog *watchdog, Section from, Section to) {
    return atomic_compare_exchange_strong(&watchdog->section, &from, to);
}

/* Keeps the main thread out of any further critical section. Fails if it is in one. */
static bool begin_ending(Watchdog *watchdog) {
    change_section(watchdog, SECTION_NONE, SECTION_ENDING);
    return watchdog_is_ending(watchdog);
}

static bool can_save(Watchdog *watchdog) {
    if (!watchdog->is_sharded) return true;
    if (watchdog->placement->rank > 0) return false;
    if (!watchdog->has_lost_peer && begin_ending(watchdog)) return true;
    log_warning("%s, so the run will go on from its newest checkpoint",
                watchdog->has_lost_peer ? "that rank's share of the weights is lost"
                                        : "the weights were being updated or saved");
    return false;
}

__attribute__((noreturn)) static void end_job(Watchdog *watchdog, int status, const Error *cause) {
    const Placement *placement = watchdog->placement;
    limit_save(watchdog, 0);
    if (placement->rank == 0) send_to_peers(watchdog, &(WatchdogMessage){.is_saving = true});
    log_error("%s", cause->message);
    bool is_saved = can_save(watchdog) && take_hold(watchdog) && run_save(watchdog, save_and_log);
    if (!is_saved && status == WATCHDOG_STATUS_STOPPED) status = WATCHDOG_STATUS_FAILED;
    if (placement->rank == 0) stop_peers(watchdog, status);
    _exit(status);
}

static bool await_shard(const Watchdog *watchdog, int rank, Error *err) {
    WatchdogMessage message = {0};
    wire_set_timeout(socket_of(watchdog, rank), 0); /* the alarm is the limit */
    while (!message.is_shard)
        if (!read_message(watchdog, rank, &message))
            return error_set(err, "rank %d on %s died", rank, watchdog->links[rank].host);
    if (message.status == 0) return true;
    *err = message.cause;
    return error_wrap(err, "rank %d", rank);
}

bool watchdog_save_shards(Watchdog *watchdog, WatchdogSave *own, void *user, Error *err) {
    send_to_peers(watchdog, &(WatchdogMessage){.is_shard = true});
    bool ok = own(user, err);
    for (int rank = first_peer(watchdog); rank < end_of_peers(watchdog); rank++)
        ok = await_shard(watchdog, rank, ok ? err : &(Error){0}) && ok;
    return ok;
}

/* Returns whether rank 0 has said that the job is done. `end` gets the gravest request. */
static bool receive_from(Watchdog *watchdog, int rank, WatchdogMessage *end) {
    WatchdogMessage message;
    if (!read_message(watchdog, rank, &message)) {
        error_write(&message.cause, "rank %d on %s died, or its connection broke", rank,
                    watchdog->links[rank].host);
        watchdog->has_lost_peer = true;
        end_job(watchdog, WATCHDOG_STATUS_FAILED, &message.cause);
    }
    if (message.is_saving) {
        watchdog->awaits_save = true;
        limit_save(watchdog, SHUTDOWN_S);
    } else if (message.is_shard) {
        pthread_mutex_lock(&watchdog->hold);
        run_save(watchdog, save_and_answer);
    } else if (!message.is_end) {
        liveness_update(&watchdog->ranks[rank], message.heartbeat, watchdog->now);
    } else if (rank > 0) {
        if (!end->is_end || end->status == WATCHDOG_STATUS_STOPPED) *end = message;
    } else if (message.status != 0) {
        _exit(message.status);
    }
    return message.is_end && rank == 0;
}

/* The rendezvous has its own time-out. */
static bool has_begun(const Watchdog *watchdog) {
    return watchdog->links || watchdog->placement->n_ranks == 1;
}

/* By Ctrl-S or a pager, for which a single rank may wait as long as its user likes. */
static bool is_output_paused(const Watchdog *watchdog) {
    struct pollfd outputs[] = {{.fd = STDOUT_FILENO, .events = POLLOUT},
                               {.fd = STDERR_FILENO, .events = POLLOUT}};
    return watchdog->placement->n_ranks == 1 && poll(outputs, 2, 0) < 2;
}

/* Waits for messages, for at most a beat. The clock stands while the whole job is suspended. */
static bool poll_peers(Watchdog *watchdog, WatchdogMessage *end) {
    struct pollfd polled[1 + MAX_RANKS] = {{.fd = wake_pipe[0], .events = POLLIN}};
    int first = first_peer(watchdog), n_peers = MAX(0, end_of_peers(watchdog) - first);
    for (int i = 0; i < n_peers; i++)
        polled[1 + i] = (struct pollfd){.fd = socket_of(watchdog, first + i), .events = POLLIN};
    double start = clock_seconds();
    bool is_timed = has_begun(watchdog);
    if (poll(polled, 1 + (nfds_t)n_peers, (int)(watchdog->beat_s * 1000)) < 0) return false;
    if (is_timed && !is_output_paused(watchdog))
        watchdog->now += MIN(clock_seconds() - start, 2 * watchdog->beat_s);

    char wakes[64];
    while (read(wake_pipe[0], wakes, sizeof wakes) > 0) continue;
    for (int i = 0; i < n_peers; i++)
        if (polled[1 + i].revents && receive_from(watchdog, first + i, end)) return true;
    return false;
}

/* A library may report a peer's death as a failure of its own, a moment before it shows here. */
static void look_for_deaths(Watchdog *watchdog) {
    poll(NULL, 0, DEATH_SHOWS_MS);
    for (int rank = first_peer(watchdog); rank < end_of_peers(watchdog); rank++)
        while (poll(&(struct pollfd){.fd = socket_of(watchdog, rank), .events = POLLIN}, 1, 0) > 0)
            receive_from(watchdog, rank, &(WatchdogMessage){0});
}

static bool is_critical(const Watchdog *watchdog) {
    Section section = watchdog->section;
    return section == SECTION_CRITICAL || section == SECTION_STOP_WAITS;
}

/* A stop would wait for ever for a critical section that has failed. */
static void take_own_request(const Watchdog *watchdog, WatchdogMessage *end) {
    int number = atomic_load(&caught_signal), rank = watchdog->placement->rank;
    if (number && !(watchdog->has_request && is_critical(watchdog))) {
        *end = (WatchdogMessage){.is_end = true, .status = WATCHDOG_STATUS_STOPPED};
        error_write(&end->cause, "stopped by signal %d (%s); the same command carries on", number,
                    strsignal(number));
    } else if (watchdog->has_request) {
        *end = watchdog->request;
    }
    if (end->is_end && rank > 0)
        error_prepend(&end->cause, "rank %d on %s", rank, watchdog->placement->host);
}

static void check_liveness(Watchdog *watchdog) {
    WatchdogMessage beat = {.heartbeat = {.is_waiting = watchdog->is_waiting}};
    if (!beat.heartbeat.is_waiting) watchdog->cpu_ticks = heartbeat_cpu_ticks();
    /* Second, as the beat comes before the end of a wait. */
    beat.heartbeat.n_beats = heartbeat_count() + watchdog->cpu_ticks;
    int rank = watchdog->placement->rank, n_ranks = MAX(1, end_of_peers(watchdog));
    liveness_update(&watchdog->ranks[rank], beat.heartbeat, watchdog->now);
    if (watchdog->now - watchdog->sent_at >= watchdog->beat_s) {
        beat.heartbeat.is_waiting |= rank == 0; /* it judges its own progress, and saves */
        send_to_peers(watchdog, &beat);
        watchdog->sent_at = watchdog->now;
    }
    for (int r = first_peer(watchdog); r < end_of_peers(watchdog); r++)
        watchdog->ranks[r].is_cut_off =
            wire_silence_s(socket_of(watchdog, r)) > watchdog->timeout_s / 2;
    Link alone;
    memcpy(alone.host, watchdog->placement->host, sizeof alone.host);
    Error cause;
    if (liveness_check_each(watchdog->ranks, watchdog->links ? watchdog->links : &alone, n_ranks,
                            watchdog->now, watchdog->timeout_s, &cause) &&
        (rank > 0 ||
         liveness_check_all(watchdog->ranks, n_ranks, watchdog->now, watchdog->timeout_s, &cause)))
        return;
    for (int r = 0; r < n_ranks; r++)
        watchdog->has_lost_peer |=
            watchdog->now - watchdog->ranks[r].heard_at > watchdog->timeout_s / 2;
    end_job(watchdog, WATCHDOG_STATUS_FAILED, &cause);
}

/* Takes a stop out of `end` while a critical section lasts, and puts it back afterwards. */
static void delay_stop(Watchdog *watchdog, WatchdogMessage *end) {
    if (!end->is_end && watchdog_is_ending(watchdog)) *end = watchdog->waiting_stop;
    if (!end->is_end || end->status != WATCHDOG_STATUS_STOPPED) return;
    while (!begin_ending(watchdog)) {
        if (change_section(watchdog, SECTION_CRITICAL, SECTION_STOP_WAITS))
            log_info("stopping once the update has ended");
        if (watchdog->section != SECTION_STOP_WAITS) continue;
        watchdog->waiting_stop = *end;
        end->is_end = false;
        return;
    }
}

static void *run_watchdog(void *user) {
    Watchdog *watchdog = user;
    for (WatchdogMessage end = {0}; !poll_peers(watchdog, &end); end.is_end = false) {
        if (!end.is_end && !watchdog->has_asked) take_own_request(watchdog, &end);
        bool decides = watchdog->placement->rank == 0 || !watchdog->links;
        if (decides) delay_stop(watchdog, &end);
        if (end.is_end && decides) {
            if (end.status == WATCHDOG_STATUS_FAILED && watchdog->links) look_for_deaths(watchdog);
            if (end.status != 0) end_job(watchdog, end.status, &end.cause);
            stop_peers(watchdog, 0);
            break;
        }
        if (end.is_end && end.status != 0) send_to_peers(watchdog, &end);
        if (end.is_end) watchdog->has_asked = true;
        if (has_begun(watchdog) && !watchdog->awaits_save) check_liveness(watchdog);
    }
    return NULL;
}

static void stop_at_once(int number) {
    (void)number;
    _exit(WATCHDOG_STATUS_STOPPED);
}

void watchdog_prepare(void) { catch_signals(stop_at_once); }

bool watchdog_start(Watchdog **out, const Placement *placement, double timeout_s,
                    bool stops_on_signals, Error *err) {
    Watchdog *watchdog = *out = NEW(Watchdog);
    *watchdog = (Watchdog){.placement = placement,
                           .timeout_s = timeout_s,
                           .beat_s = MIN(MAX_BEAT_S, timeout_s / BEATS_PER_TIMEOUT),
                           .hold = PTHREAD_MUTEX_INITIALIZER,
                           .ranks = NEW_ARRAY(Liveness, placement->n_ranks)};
    int status = pipe2(wake_pipe, O_CLOEXEC | O_NONBLOCK) == 0
                     ? pthread_create(&watchdog->thread, NULL, run_watchdog, watchdog)
                     : errno;
    if (status == 0) {
        if (stops_on_signals) catch_signals(on_signal);
        return true;
    }
    free(watchdog->ranks);
    free(watchdog);
    *out = NULL;
    return error_set(err, "cannot start a thread: %s", strerror(status));
}

void watchdog_add_peers(Watchdog *watchdog, const Link *links) {
    for (int rank = 0; rank < watchdog->placement->n_ranks; rank++)
        if (links[rank].sockets[CHANNEL_WATCHDOG] >= 0)
            wire_set_timeout(links[rank].sockets[CHANNEL_WATCHDOG], watchdog->timeout_s);
    watchdog->links = links;
    wake_thread();
}

static void request_end(Watchdog *watchdog, int status, const Error *cause) {
    watchdog->request = (WatchdogMessage){.is_end = true, .status = status, .cause = *cause};
    watchdog->has_request = true;
    if (is_critical(watchdog)) watchdog->has_asked = false;
    watchdog->is_waiting = true;
    wake_thread();
}

void watchdog_stop(Watchdog *watchdog) {
    if (!watchdog) return;
    request_end(watchdog, 0, &(Error){0});
    pthread_join(watchdog->thread, NULL);
    free(watchdog->ranks);
    free(watchdog);
}

void watchdog_on_end(Watchdog *watchdog, WatchdogSave *save, void *user) {
    watchdog_hold(watchdog);
    watchdog->save = save;
    watchdog->user = user;
    watchdog_release(watchdog);
}

/* Slurm signals the environment's workers too. What the main thread has made of their deaths must
 * reach neither the other ranks nor the records. */
static void halt_if_signalled(const Watchdog *watchdog) {
    if (atomic_load(&caught_signal) && !is_critical(watchdog)) watchdog_await_end();
}

void watchdog_hold(Watchdog *watchdog) {
    halt_if_signalled(watchdog);
    pthread_mutex_lock(&watchdog->hold);
}

void watchdog_release(Watchdog *watchdog) { pthread_mutex_unlock(&watchdog->hold); }

void watchdog_expect_shards(Watchdog *watchdog, double more_s, bool may_fork) {
    watchdog->shards_s = (unsigned)more_s;
    watchdog->may_fork = may_fork;
    watchdog->is_sharded = true;
}

void watchdog_enter_critical(Watchdog *watchdog) {
    halt_if_signalled(watchdog);
    if (!change_section(watchdog, SECTION_NONE, SECTION_CRITICAL)) watchdog_await_end();
}

void watchdog_leave_critical(Watchdog *watchdog) {
    if (change_section(watchdog, SECTION_CRITICAL, SECTION_NONE)) return;
    watchdog->section = SECTION_ENDING;
    wake_thread();
    watchdog_await_end();
}

bool watchdog_is_ending(const Watchdog *watchdog) { return watchdog->section == SECTION_ENDING; }

void watchdog_set_waiting(Watchdog *watchdog, bool is_waiting) {
    heartbeat();
    watchdog->is_waiting = is_waiting;
    halt_if_signalled(watchdog);
}

void watchdog_fail(Watchdog *watchdog, int status, const Error *err) {
    request_end(watchdog, status, err);
    watchdog_await_end();
}

void watchdog_await_end(void) {
    for (;;) pause();
}
