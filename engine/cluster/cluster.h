/* cluster.h: the ranks of a data-parallel job, and collectives on host data, through rank 0.
 *
 * Every rank calls the same collectives in the same order. None can fail: if a rank is lost, the
 * watchdog ends the process. A NULL cluster is a job of one rank, and every function accepts it. */
#ifndef CLUSTER_CLUSTER_H
#define CLUSTER_CLUSTER_H
#include "engine/cluster/watchdog.h"

typedef struct Cluster Cluster;

/* Meets the other ranks, if there are any, in `folder`, and puts them under `watchdog`. Borrows
 * that and `placement`. */
bool cluster_join(Cluster **out, const Placement *placement, Watchdog *watchdog,
                  const ClusterOptions *options, const char *folder, Error *err);
/* After watchdog_stop. */
void cluster_destroy(Cluster *cluster);

int cluster_rank(const Cluster *cluster);
int cluster_size(const Cluster *cluster);
const Placement *cluster_placement(const Cluster *cluster);
/* Shards a list round-robin. */
bool cluster_owns(const Cluster *cluster, size_t item);

/* Given this rank's items, returns those of all ranks in rank order, for the caller to free.
 * `n_all` may be NULL. */
void *cluster_all_gather(Cluster *cluster, const void *mine, size_t n_mine, size_t item_bytes,
                         size_t *n_all);

typedef struct {
    size_t index;
    const char *bytes;
    size_t n_bytes;
} IndexedItem;

/* Rank 0 gets the bytes of all ranks' items by ascending index, and the others get nothing. */
Text cluster_gather_indexed(Cluster *cluster, const IndexedItem *mine, size_t n_mine);
/* Sends messages[r] to rank r, and returns those for this rank, joined in rank order. */
Text cluster_all_to_all(Cluster *cluster, const Text *messages);

/* Each replaces the values by their sums over ranks, added in rank order. */
void cluster_all_reduce_counts(Cluster *cluster, size_t *counts, size_t n);
void cluster_all_reduce_floats(Cluster *cluster, float *values, size_t n);
/* Gives every rank the bytes of rank 0. */
void cluster_broadcast(Cluster *cluster, void *bytes, size_t n_bytes);
/* The same for a text, which is empty on the other ranks. */
void cluster_broadcast_text(Cluster *cluster, Text *message);
void cluster_barrier(Cluster *cluster);

/* Time between these two is spent waiting for other ranks, as is that of every collective above.
 * They nest. */
void cluster_begin_wait(Cluster *cluster);
void cluster_end_wait(Cluster *cluster);

/* This rank's, since the job began. */
typedef struct {
    double idle_s;
    size_t n_bytes_sent;
} ClusterUse;

ClusterUse cluster_use(const Cluster *cluster);

#endif
