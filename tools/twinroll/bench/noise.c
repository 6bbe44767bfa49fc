#include "tools/twinroll/bench/noise.h"

#include "engine/base/alloc.h"

enum { PERIOD = 1048573, UPLOAD_VALUES = 1 << 20 };

void noise_fill(void *host, Dtype dtype, size_t n, double bound, Rng *rng) {
    char *bytes = host;
    size_t size = dtype == DTYPE_F32 ? sizeof(float) : sizeof(uint16_t);
    for (size_t i = 0; i < MIN(n, PERIOD); i++) {
        float value = (float)(bound * (2 * rng_uniform(rng) - 1));
        memcpy(bytes + i * size, (const char *)&value + sizeof value - size, size); /* its top */
    }
    for (size_t i = PERIOD; i < n; i += PERIOD)
        memcpy(bytes + i * size, bytes, MIN(n - i, PERIOD) * size);
}

Act *noise_acts(Arena *arena, int n_rows, int width) {
    Act *acts = arena_acts(arena, n_rows, width);
    if (!acts) return NULL;
    Device *device = arena->device;
    size_t n = (size_t)n_rows * (size_t)width, n_host = MIN(n, UPLOAD_VALUES);
    void *host = alloc_zeroed(n_host, device->act_bytes);
    noise_fill(host, device->act_bytes == sizeof(float) ? DTYPE_F32 : DTYPE_BF16, n_host, 1,
               &(Rng){.key = arena->n_used});
    for (size_t i = 0; i < n; i += n_host)
        device->upload(device, act_at(device, acts, i), host,
                       MIN(n - i, n_host) * device->act_bytes);
    free(host);
    return acts;
}
