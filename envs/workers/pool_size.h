/* pool_size.h: how many workers a pool may run. A worker does one thing at a time, so where steps
 * wait, as on a remote judge, more workers let the waits overlap. Each further worker is paid for
 * by as much waiting in queues as a worker takes to start. An episode stays on its worker, so the
 * waiting that it would meet there counts before it joins. */
#ifndef ENVS_WORKERS_POOL_SIZE_H
#define ENVS_WORKERS_POOL_SIZE_H
#include "engine/base/json.h"

typedef struct {
    size_t limit;
    bool grows;
    double start_s;  /* that the first worker took */
    double queued_s; /* not yet spent on a worker */
    double memory;   /* of the last worker that waited, in bytes */
    double waited_s; /* in all the steps so far */
    size_t n_steps;
} PoolSize;

/* From env.workers. If that is 0, the pool starts small, and `may_grow`. */
PoolSize pool_size_create(int n_workers, bool may_grow);
/* Takes note of a reply, behind which that many other episodes may have had to wait. */
void pool_size_follow(PoolSize *size, const cJSON *reply, bool is_step, size_t n_others);
/* Takes note that a new episode would have to share a worker with that many. */
void pool_size_expect(PoolSize *size, size_t n_others);

#endif
