/* placement.h: which rank of which job this process is. */
#ifndef CLUSTER_PLACEMENT_H
#define CLUSTER_PLACEMENT_H
#include "engine/base/error.h"

enum { MAX_RANKS = 256, HOST_NAME_BYTES = 72, JOB_ID_BYTES = 512 };

typedef struct {
    int rank, n_ranks;
    int local_rank; /* among those on this node */
    bool is_one_node;
    bool offers_mpi;        /* the launcher may be able to start MPI */
    bool kills_soon;        /* the launcher's SIGKILL follows its SIGTERM within a second or so */
    bool may_be_typed;      /* in the shell of `srun --pty`, though that could not be shown */
    const char *first_host; /* of rank 0, if the launcher says; or NULL */
    const char *launcher;
    char job[JOB_ID_BYTES]; /* the launcher's name for this launch, the same in all its ranks */
    char host[HOST_NAME_BYTES];
} Placement;

/* Reads what torchrun, mpirun or srun left in the environment. With none, or in an interactive
 * shell that srun started, this is the only rank. */
bool placement_read(Placement *placement, Error *err);

/* Replaces the OMP_NUM_THREADS=1 that torchrun sets, where the user set none, by this rank's share
 * of the cores, for it and its workers. */
void placement_share_cores(const Placement *placement);

/* Makes the only rank into rank 0 of `n_ranks`, by forking the others, which die with it. Returns
 * in each. The process must have no threads and no device yet. */
bool placement_fork(Placement *placement, int n_ranks, Error *err);
/* Waits for the ranks that this process forked, if any. False if one did not exit with 0. */
bool placement_reap(const Placement *placement);

#endif
