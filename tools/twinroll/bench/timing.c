#include "tools/twinroll/bench/timing.h"

#include "engine/base/log.h"

enum { MAX_CALLS = 2000 };
static const double BRIEF_RUN_S = 0.05;

typedef struct {
    double seconds;
    PhaseTimes phases;
} Run;

static bool time_run(Run *run, const Work *work, int n_calls, Error *err) {
    Device *device = work->device;
    if (!device_finish(device, err)) return false;
    PhaseTimes before = device->queue.read_phases(device);
    cluster_barrier(work->cluster);
    double start_s = clock_seconds();
    for (int call = 0; call < n_calls; call++)
        if (!work->run(work->user, err)) return false;
    if (!device_finish(device, err)) return false;
    cluster_barrier(work->cluster);
    run->seconds = (clock_seconds() - start_s) / n_calls;
    run->phases = device->queue.read_phases(device);
    for (int phase = 0; phase < N_PHASES; phase++)
        run->phases.seconds[phase] = (run->phases.seconds[phase] - before.seconds[phase]) / n_calls;
    return true;
}

static int compare_runs(const void *left, const void *right) {
    const Run *a = left, *b = right;
    return (a->seconds > b->seconds) - (a->seconds < b->seconds);
}

static Cost add_costs(const Work *work) {
    size_t n_ranks = 0;
    Cost *all = cluster_collect(work->cluster, &work->cost, 1, sizeof *all, &n_ranks), sum = {0};
    for (const Cost *cost = all; cost < all + n_ranks; cost++)
        sum =
            (Cost){sum.n_tokens + cost->n_tokens, sum.flops + cost->flops, sum.bytes + cost->bytes};
    free(all);
    return sum;
}

static bool time_runs(Timing *out, const Work *work, int n_runs, int n_calls, Error *err) {
    Run *runs = NEW_ARRAY(Run, n_runs);
    bool ok = true;
    for (int r = 0; ok && r < n_runs; r++) ok = time_run(&runs[r], work, n_calls, err);
    if (ok) {
        qsort(runs, (size_t)n_runs, sizeof *runs, compare_runs);
        *out = (Timing){.cost = add_costs(work),
                        .seconds = runs[n_runs / 2].seconds,
                        .fastest_s = runs[0].seconds,
                        .slowest_s = runs[n_runs - 1].seconds,
                        .phases = runs[n_runs / 2].phases};
    }
    free(runs);
    return ok;
}

bool timing_repeat(Timing *out, const Work *work, int n_runs, Error *err) {
    return time_runs(out, work, n_runs, 1, err);
}

bool timing_repeat_brief(Timing *out, const Work *work, int n_runs, Error *err) {
    Run trial;
    if (!work->run(work->user, err) || !time_run(&trial, work, 1, err)) return false;
    int n_calls = (int)MIN(1 + BRIEF_RUN_S / trial.seconds, MAX_CALLS);
    cluster_broadcast(work->cluster, &n_calls, sizeof n_calls);
    return time_runs(out, work, n_runs, n_calls, err);
}
