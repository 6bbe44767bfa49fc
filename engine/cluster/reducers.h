/* reducers.h: chooses what sums gradients over ranks: NCCL on GPUs; on CPUs MPI, or else, where
 * the launcher or the build has none, the cluster's own connections. */
#ifndef CLUSTER_REDUCERS_H
#define CLUSTER_REDUCERS_H
#include "engine/cluster/cluster.h"
#include "kernels/reducer.h"

/* Every rank calls it, with the same kind of device. *out is NULL for a job of one rank. */
bool reducer_open(Reducer **out, Cluster *cluster, Device *device, const ClusterOptions *options,
                  Error *err);

/* What the MPI plug-in exports, as `mpi_plugin`. */
typedef struct {
    const char *launcher_variable; /* set by the launchers that can start this MPI */
    /* Returns NULL and fills `why` on failure. */
    Reducer *(*open)(int rank, int n_ranks, char why[DEVICE_MESSAGE_BYTES]);
} MpiPlugin;

/* MPI is in a plug-in so that the program also runs where its libraries are not. This loads it for
 * good, and starts nothing. *out is NULL in a build without MPI. */
bool reducer_load_mpi(const MpiPlugin **out, Error *err);

#endif
