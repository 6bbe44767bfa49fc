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

void pool_size_follow(PoolSize *size, const cJSON *reply, size_t n_others) {
    double waited_s = json_number(reply, "waited_s", 0);
    if (!size->grows || waited_s <= 0 || n_others == 0) return;
    double n_fitting = count_memory() / MEMORY_SHARES / MAX(json_number(reply, "memory", 0), 1);
    size->queued_s += waited_s;
    while (size->queued_s >= size->start_s &&
           (double)size->limit + 1 <= MIN(n_fitting, MAX_WORKERS)) {
        size->queued_s -= size->start_s;
        size->limit++;
    }
}
