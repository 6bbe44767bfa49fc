#include "engine/base/heartbeat.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

static _Atomic uint64_t n_beats;
static _Atomic clockid_t followed; /* a thread's clock is never 0 */

void pulse_beat(void) { atomic_fetch_add_explicit(&n_beats, 1, memory_order_relaxed); }

void pulse_follow_cpu_time(void) {
    clockid_t clock = 0;
    pthread_getcpuclockid(pthread_self(), &clock);
    followed = clock;
}

uint64_t pulse_count(void) { return atomic_load_explicit(&n_beats, memory_order_relaxed); }

uint64_t pulse_cpu_ticks(void) {
    struct timespec used = {0};
    if (followed) clock_gettime(followed, &used);
    return (uint64_t)(used.tv_sec * 100 + used.tv_nsec / 10000000);
}
