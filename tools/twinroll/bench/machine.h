/* machine.h: what the machine can do at most, and how much of its memory is in use. */
#ifndef BENCH_MACHINE_H
#define BENCH_MACHINE_H
#include "engine/cluster/cluster.h"
#include "kernels/device.h"

/* All ranks measure at once, and get the sum. A GPU's are those of a large cuBLAS product, and of
 * the faster of reading and of clearing a large array. */
bool machine_measure_ceilings(Ceilings *out, Device *device, Cluster *cluster, Error *err);

/* Forgets this process's peak so far, where the system allows. */
void machine_reset_resident_peak(void);
/* The most host memory that this process has had resident; 0 if the system does not say. */
size_t machine_resident_peak_bytes(void);

#endif
