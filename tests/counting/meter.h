/* meter.h: adds up by phase what a program asks of the emulated GPU. One device at a time. */
#ifndef TESTS_COUNTING_METER_H
#define TESTS_COUNTING_METER_H
#include "kernels/device.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    double n_passes;                                                   /* through the model */
    double n_kernels, n_launches, n_captures, n_waits, n_copied_bytes; /* see Counts */
    double flops, bytes;                                               /* see costs.h */
    double floor_s; /* if each kernel ran at an H100's ceiling of FLOPs or of bytes */
} Reading;

/* From now on, calls to `device` are counted. A kernel that has no cost is a fault. */
void meter_attach(Device *device);
Reading meter_read(Phase which);

#ifdef __cplusplus
}
#endif
#endif
