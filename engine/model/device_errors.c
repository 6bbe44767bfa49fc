#include "engine/model/device_errors.h"

#include "engine/base/heartbeat.h"

bool device_no_room(Device *device, size_t n_bytes, const char *purpose, Error *err) {
    return error_set(err, "no room on the %s device for %s: %.2f GiB needed, %.2f free",
                     device->kind, purpose, to_gib(n_bytes),
                     to_gib(device->available_bytes(device)));
}

static bool check_wait(const Device *device, const char *failure, Error *err) {
    heartbeat();
    return !failure || error_set(err, "the %s device failed: %s", device->kind, failure);
}

bool device_finish(Device *device, Error *err) {
    return check_wait(device, device->sync(device), err);
}

bool device_collect(Device *device, Ticket ticket, Error *err) {
    return check_wait(device, device->queue.collect(device, ticket), err);
}

bool device_reserve(Device *device, const Workload *workload, Error *err) {
    return device->reserve(device, workload) ||
           device_no_room(device, device->workspace_bytes(device, workload),
                          "the kernels' workspace", err);
}
