#include "engine/cluster/signals.h"

#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "engine/base/alloc.h"

static const int ENDINGS[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,   SIGUSR1,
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

void signals_catch(void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART}, hangup;
    sigaction(SIGHUP, NULL, &hangup);
    for (size_t i = 0; i < COUNT_OF(ENDINGS); i++)
        if (ENDINGS[i] != SIGHUP || hangup.sa_handler != SIG_IGN)
            sigaction(ENDINGS[i], &action, NULL);
    leave_cpu_time_to_save();
    /* A log that nobody reads any more, or a limit on file sizes, must not prevent a save. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

static volatile sig_atomic_t late_status;

static void give_up(int number, siginfo_t *info, void *context) {
    (void)number, (void)context;
    if (info->si_code != SI_KERNEL) return; /* a scheduler's, and not the alarm */
    static const char LINE[] = "twinroll: the save did not end in time (cluster.timeout_s)\n";
    if (poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, 0) > 0) {
        ssize_t n_written = write(STDERR_FILENO, LINE, sizeof LINE - 1);
        (void)n_written;
    }
    _exit(late_status);
}

void signals_limit_save(unsigned limit_s, int status) {
    late_status = status;
    alarm(limit_s);
    sigaction(SIGALRM,
              &(struct sigaction){.sa_sigaction = give_up, .sa_flags = SA_SIGINFO | SA_RESTART},
              NULL);
}
