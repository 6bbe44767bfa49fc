#include "envs/workers/pool_size.h"

#include <uv.h>

enum {
    FIRST_WORKERS = 2,
    MAX_WORKERS = 128,  /* their pipes fit the usual limit of 1,024 descriptors */
    MEMORY_SHARES = 16, /* a pool takes one: half of the memory on a node of eight ranks */
};

PoolSize pool_size_create(int n_workers, bool may_grow) {
    return (PoolSize){.limit = n_workers ? (size_t)n_workers : FIRST_WORKERS,
                      .grows = may_grow && !n_workers};
}

static double count_memory(void) {
    uint64_t total = uv_get_total_memory(), allowed = uv_get_constrained_memory();
    return (double)(allowed ? MIN(allowed, total) : total);
}

static void add_queueing(PoolSize *size, double seconds) {
    if (!size->grows || seconds <= 0) return;
    double n_fitting = count_memory() / MEMORY_SHARES / MAX(size->memory, 1);
    size->queued_s += seconds;
    while (size->queued_s >= size->start_s &&
           (double)size->limit + 1 <= MIN(n_fitting, MAX_WORKERS)) {
        size->queued_s -= size->start_s;
        size->limit++;
    }
}

void pool_size_follow(PoolSize *size, const cJSON *reply, bool is_step, size_t n_others) {
    double waited_s = MAX(json_number(reply, "waited_s", 0), 0);
    size->memory = json_number(reply, "memory", size->memory);
    size->waited_s += is_step ? waited_s : 0;
    size->n_steps += is_step;
    add_queueing(size, n_others ? waited_s : 0);
}

void pool_size_expect(PoolSize *size, size_t n_others) {
    if (size->n_steps)
        add_queueing(size, size->waited_s / (double)size->n_steps * (double)n_others);
}
