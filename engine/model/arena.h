/* arena.h: one block of device memory, handed out in order.
 *
 * An arena that is not open only counts. Laying buffers out in one gives their size before
 * anything is allocated, and the same code then lays them out for real. */
#ifndef MODEL_ARENA_H
#define MODEL_ARENA_H
#include "engine/model/device_errors.h"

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

#endif
