/* timing.h: times work that all ranks do at once. */
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H
#include "engine/cluster/cluster.h"
#include "tools/twinroll/bench/cost.h"

typedef struct {
    Device *device;
    Cluster *cluster;
    bool (*run)(void *user, Error *err);
    void *user;
    Cost cost; /* of one run, on this rank */
} Work;

typedef struct {
    Cost cost;                   /* of one run, on all ranks together */
    double seconds;              /* of the median run, until the last rank has finished */
    double fastest_s, slowest_s; /* of any run */
    PhaseTimes phases;           /* of the median run, on this rank */
} Timing;

/* The caller warms up first. */
bool timing_repeat(Timing *out, const Work *work, int n_runs, Error *err);
/* For work too brief to time alone. Warms up, and queues it many times in each run. */
bool timing_repeat_brief(Timing *out, const Work *work, int n_runs, Error *err);

#endif
