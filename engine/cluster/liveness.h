/* liveness.h: decides from the ranks' reports whether one hangs. A rank may wait for the others as
 * long as any of them is getting on. */
#ifndef CLUSTER_LIVENESS_H
#define CLUSTER_LIVENESS_H
#include "engine/cluster/rendezvous.h"

/* What a rank says of its main thread. */
typedef struct {
    uint64_t n_beats; /* of its pulse */
    bool is_waiting;  /* for other ranks */
} Vitals;

/* Times are in seconds since the ranks met. All zeros to begin with. */
typedef struct {
    Vitals vitals;
    double heard_at, advanced_at;
    bool is_cut_off; /* even its kernel, which answers for a frozen process, is silent */
} Liveness;

void liveness_update(Liveness *liveness, Vitals vitals, double now);

/* Fails, naming the rank, if one of the first `n_ranks` is silent, or works without progress, for
 * `timeout_s`. */
bool liveness_check_each(const Liveness *ranks, const Link *links, int n_ranks, double now,
                         double timeout_s, Error *err);
/* Fails if all have been waiting for each other as long. */
bool liveness_check_all(const Liveness *ranks, int n_ranks, double now, double timeout_s,
                        Error *err);

#endif
