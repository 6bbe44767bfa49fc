#include "engine/base/heartbeat.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

static _Atomic uint64_t n_beats;
static _Atomic clockid_t followed; /* a thread's clock is never 0 */

void heartbeat(void) { atomic_fetch_add_explicit(&n_beats, 1, memory_order_relaxed); }

void heartbeat_follow_cpu_time(void) {
    clockid_t clock = 0;
    pthread_getcpuclockid(pthread_self(), &clock);
    followed = clock;
}

uint64_t heartbeat_count(void) { return atomic_load_explicit(&n_beats, memory_order_relaxed); }

uint64_t heartbeat_cpu_ticks(void) {
    struct timespec used = {0};
    if (followed) clock_gettime(followed, &used);
    return (uint64_t)(used.tv_sec * 100 + used.tv_nsec / 10000000);
}
