/* buckets.h: sums a gradient over ranks while the backward pass is still making it.
 *
 * The pass finishes the array from its end to its start, and a bucket leaves as soon as it is
 * whole. Buckets have a fixed size, so they are the same on a rank that ran no pass at all. */
#ifndef CLUSTER_BUCKETS_H
#define CLUSTER_BUCKETS_H
#include "engine/cluster/cluster.h"
#include "kernels/reducer.h"

/* For one sum; all borrowed. With no reducer there is nothing to do. */
typedef struct {
    Cluster *cluster;
    Reducer *reducer;
    size_t bucket_size;
    float *values;   /* on the device */
    size_t n_unsent; /* at first, all of them */
} Buckets;

/* The values from `first` on are final. */
void buckets_send(Buckets *buckets, size_t first);
/* Sends the rest, and waits for the sums. */
bool buckets_finish(Buckets *buckets, Error *err);

#endif
