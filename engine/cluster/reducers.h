/* reducers.h: the collectives on gradients and weights in data-parallel training: by NCCL on GPUs;
 * on CPUs by MPI, or else, where the launcher or the build has none, over the cluster's own
 * connections. */
#ifndef CLUSTER_REDUCERS_H
#define CLUSTER_REDUCERS_H
#include "engine/cluster/cluster.h"
#include "kernels/reducer.h"

/* Every rank calls it, with the same kind of device. *out is NULL for a job of one rank. */
bool reducer_open(Reducer **out, Cluster *cluster, Device *device, const ClusterOptions *options,
                  Error *err);

/* Waits for what was started. `purpose` is for the error, such as "sum the gradients". */
bool reducer_finish(Reducer *reducer, Cluster *cluster, const char *purpose, Error *err);

/* What the MPI plug-in exports, as `mpi_plugin`. */
typedef struct {
    const char *launcher_variable; /* set by the launchers that can start this MPI */
    /* Returns NULL and fills `why` on failure. */
    Reducer *(*open)(int rank, int n_ranks, char why[DEVICE_MESSAGE_BYTES]);
} MpiPlugin;

/* MPI is in a plug-in so that the program also runs where its libraries are not. This loads it for
 * good, and starts nothing. *out is NULL in a build without MPI. */
bool reducer_load_mpi(const MpiPlugin **out, Error *err);

/* One reduction of a gradient, overlapped with the backward pass that makes it. The pass finishes
 * the array from its end to its start, and a bucket leaves as soon as it is whole. Buckets have a
 * fixed size, so they are the same on a rank that ran no pass at all. All is borrowed. With no
 * reducer there is nothing to do. */
typedef struct {
    Cluster *cluster;
    Reducer *reducer;
    size_t bucket_size;
    bool scatters;   /* each bucket is reduce-scattered, and not all-reduced */
    float *values;   /* on the device */
    size_t n_unsent; /* at first, all of them */
} Buckets;

/* The values from `first` on are final. */
void buckets_send(Buckets *buckets, size_t first);
/* Sends the rest, and waits for the sums. */
bool buckets_finish(Buckets *buckets, Error *err);

#endif
