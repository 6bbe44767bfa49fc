#include "engine/model/arena.h"

#include <assert.h>

#include "engine/base/heartbeat.h"

static bool no_room(Device *device, size_t n_bytes, const char *purpose, Error *err) {
    return error_set(err, "no room on the %s device for %s: %.2f GiB needed, %.2f free",
                     device->kind, purpose, to_gib(n_bytes),
                     to_gib(device->available_bytes(device)));
}

bool arena_open(Arena *arena, size_t n_bytes, const char *purpose, Error *err) {
    Device *device = arena->device;
    void *memory =
        n_bytes <= device->available_bytes(device) ? device->alloc(device, n_bytes) : NULL;
    *arena = (Arena){.device = device, .memory = memory, .n_bytes = n_bytes};
    return memory || no_room(device, n_bytes, purpose, err);
}

void arena_close(Arena *arena) {
    if (arena->memory) arena->device->release(arena->device, arena->memory);
    *arena = (Arena){.device = arena->device};
}

void *arena_take(Arena *arena, size_t n_items, size_t item_bytes) {
    size_t offset = arena->n_used;
    arena->n_used += (n_items * item_bytes + ARENA_ALIGNMENT_BYTES - 1) / ARENA_ALIGNMENT_BYTES *
                     ARENA_ALIGNMENT_BYTES;
    if (!arena->memory) return NULL;
    assert(arena->n_used <= arena->n_bytes);
    return arena->memory + offset;
}

Act *arena_acts(Arena *arena, int n_rows, int width) {
    return arena_take(arena, (size_t)n_rows * (size_t)width, arena->device->act_bytes);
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
           no_room(device, device->workspace_bytes(device, workload), "the kernels' workspace",
                   err);
}
