/* device_errors.h: the device's calls that can fail, with the cause in an Error. */
#ifndef MODEL_DEVICE_ERRORS_H
#define MODEL_DEVICE_ERRORS_H
#include "engine/base/error.h"
#include "kernels/device.h"

/* Waits for the device, and fails if any operation has. */
bool device_finish(Device *device, Error *err);
/* Likewise, but waits only for a fetch and the work before it. */
bool device_collect(Device *device, Ticket ticket, Error *err);
/* Grows the kernels' workspace, and fails if there is no room. */
bool device_reserve(Device *device, const Workload *workload, Error *err);
/* Says what was needed and what is free, and returns false. */
bool device_no_room(Device *device, size_t n_bytes, const char *purpose, Error *err);

static inline double to_gib(size_t n_bytes) { return (double)n_bytes / (1 << 30); }

#endif
