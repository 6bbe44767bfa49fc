/* bench.h: an engine that is sized for one part of the benchmark. docs/bench.md describes the
 * parts' work, and the bench.* settings give its sizes. */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H
#include "engine/train/engine.h"
#include "tools/twinroll/bench/timing.h"
#include "tools/twinroll/shared/settings.h"

typedef enum { PART_KERNELS, PART_PREFILL, PART_DECODE, PART_TRAIN, PART_STEP, N_PARTS } Part;

const char *bench_part_name(Part part);

/* All zeros is closed. It must not move while it is open. */
typedef struct {
    Part part;
    Settings settings; /* with every size chosen; its strings are borrowed */
    Device *device;
    Engine *engine;
    size_t free_bytes; /* of the device, before the engine */
} Bench;

/* Checks the sizes, and loads the model or, if none is named, random weights. A new adapter gets a
 * random B, and no token ends a response. Borrows `device`, `cluster` and `settings`. The caller
 * closes the bench, also after a failure. */
bool bench_open(Bench *bench, Part part, Device *device, Cluster *cluster, const Settings *settings,
                Error *err);
void bench_close(Bench *bench);

/* The most of any rank since the model was loaded. On the CPU it is the process's resident memory,
 * and on a GPU what has been taken since bench_open. */
size_t bench_peak_bytes(const Bench *bench);

/* Appends `n` random tokens. Runs with near `number`s differ in their first. */
void bench_add_tokens(const Bench *bench, Ids *ids, size_t number, int n);

#endif
