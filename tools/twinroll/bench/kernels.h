/* kernels.h: times single operations of the device, at the model's shapes. Each call takes the next
 * layer's weights or KV pages, so that they come from as far away as in a real pass. */
#ifndef BENCH_KERNELS_H
#define BENCH_KERNELS_H
#include "tools/twinroll/bench/bench.h"

typedef struct {
    char name[40];
    Timing timing;
    double shared; /* the part of separate sequences' FLOPs, or in decoding bytes, that is saved */
} KernelResult;

typedef VEC(KernelResult) KernelResults;

/* Appends to `out`. The bench was opened for PART_KERNELS. */
bool bench_kernels(const Bench *bench, KernelResults *out, Error *err);

#endif
