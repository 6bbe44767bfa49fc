/* arena.h: device memory, in blocks that are handed out in order, and the device's calls that can
 * fail, with the cause in an Error.
 *
 * An arena that is not open only counts. Laying buffers out in one gives their size before
 * anything is allocated, and the same code then lays them out for real. */
#ifndef MODEL_ARENA_H
#define MODEL_ARENA_H
#include "engine/base/error.h"
#include "kernels/device.h"

enum { ARENA_ALIGNMENT_BYTES = 256 };

typedef struct {
    Device *device;
    char *memory; /* NULL while counting */
    size_t n_used, n_bytes;
} Arena;

/* Allocates `n_bytes` on arena->device and starts again from the first. */
bool arena_open(Arena *arena, size_t n_bytes, const char *purpose, Error *err);
/* Accepts one that is not open. It counts from nothing again. */
void arena_close(Arena *arena);

/* Each returns NULL while counting. */
void *arena_take(Arena *arena, size_t n_items, size_t item_bytes);
Act *arena_acts(Arena *arena, int n_rows, int width);
#define ARENA_ARRAY(arena, Type, n) ((Type *)arena_take(arena, (size_t)(n), sizeof(Type)))

/* Copies a VEC's items to the device. */
#define UPLOAD_VEC(device, memory, vec)                                                            \
    (device)->upload(device, memory, (vec)->items, (vec)->n * sizeof *(vec)->items)

/* Waits for the device, and fails if any operation has. */
bool device_finish(Device *device, Error *err);
/* Likewise, but waits only for a fetch and the work before it. */
bool device_collect(Device *device, Ticket ticket, Error *err);
/* Grows the kernels' workspace, and fails if there is no room. */
bool device_reserve(Device *device, const Workload *workload, Error *err);

static inline double to_gib(size_t n_bytes) { return (double)n_bytes / (1 << 30); }

#endif
