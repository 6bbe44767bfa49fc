/* devices.h: gives each rank a GPU of its own, or its share of a node's cores and memory. */
#ifndef CLUSTER_DEVICES_H
#define CLUSTER_DEVICES_H
#include "engine/cluster/cluster.h"
#include "engine/config/config.h"
#include "kernels/device.h"

typedef enum { DEVICE_AUTO, DEVICE_CPU, DEVICE_CUDA } DeviceChoice;
typedef enum { PRECISION_FP32, PRECISION_BF16 } Precision;
typedef enum { ISA_AUTO, ISA_AVX512, ISA_AVX2, ISA_NEON, ISA_PORTABLE } CpuIsa;

typedef struct {
    DeviceChoice choice;
    Precision precision;
    int gpus, cpu_threads;
    CpuIsa cpu_isa;
    Optimisations cuda;
    double memory_limit_gb;
} DeviceOptions;

extern const ConfigRow DEVICE_ROWS[];

/* Opens this rank's device, as the settings say. Fails if a GPU is there but cannot be used, if two
 * ranks would share one, or if some have one and some have not. The caller closes *out, which may
 * be set even after a failure. */
bool device_open(Device **out, Cluster *cluster, const DeviceOptions *options, Error *err);

/* For a plan, after device_open has failed with `err`: if the settings ask for a GPU and state its
 * memory.limit_gb, opens a stand-in that computes nothing. Otherwise `err` stands. */
bool device_state(Device **out, const DeviceOptions *options, Error *err);

/* The ranks that draw on the same memory as this one's device, itself included. */
int device_count_sharers(const Device *device, Cluster *cluster);

/* What shows, without CUDA, that a GPU is present or allocated, as a clause for the caller to free.
 * NULL if there is none, or if all are hidden on purpose. */
char *gpu_presence(void);

/* The newest CUDA that the driver serves, as 1000 * major + 10 * minor, or 0 with no driver. */
int gpu_driver_version(void);

#endif
