/* rendezvous.h: connects every rank to rank 0.
 *
 * Rank 0 listens on a free port, and leaves its addresses and a fresh secret in run.dir, in a file
 * that is named after the job and that only this user can read. It lets in those who bring the
 * secret. So a job needs no agreed port, and neither another job nor a stranger can join it. */
#ifndef CLUSTER_RENDEZVOUS_H
#define CLUSTER_RENDEZVOUS_H
#include "engine/cluster/placement.h"
#include "engine/config/config.h"

typedef struct {
    double join_timeout_s, timeout_s;
    char *address;
    double bucket_mb;
    bool mpi;
} ClusterOptions;

extern const ConfigRow CLUSTER_ROWS[];

/* Data has its own connection, so that a long message cannot delay a heartbeat. */
typedef enum { CHANNEL_DATA, CHANNEL_WATCHDOG, N_CHANNELS } Channel;

typedef struct {
    int sockets[N_CHANNELS]; /* -1 where there is no connection */
    char host[HOST_NAME_BYTES];
} Link;

/* Returns a link for each rank, once all have arrived: rank 0 is connected to all the others, and
 * they to it. After cluster.join_timeout_s it returns NULL, and names those that are missing. */
Link *rendezvous(const Placement *placement, const ClusterOptions *options, const char *folder,
                 Error *err);
/* Closes and frees them. Accepts NULL. */
void links_free(Link *links, int n_ranks);

#endif
