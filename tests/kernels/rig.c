#include "tests/kernels/rig.h"

#include <stdlib.h>

enum { GUARD_BYTES = 2048, ARRAY_ALIGNMENT = 16 };

struct Block {
    Block *next;
    void *host;   /* for host memory */
    char *device; /* otherwise: a guard, n_bytes from `offset` on, and another guard */
    size_t offset, n_bytes;
    uint16_t poison;
};

static void *checked_calloc(size_t n, size_t item_bytes) {
    void *memory = calloc(n ? n : 1, item_bytes);
    if (!memory) abort();
    return memory;
}

static Block *add_block(Rig *rig) {
    Block *block = checked_calloc(1, sizeof *block);
    block->next = rig->blocks;
    rig->blocks = block;
    return block;
}

void rig_close(Rig *rig) {
    for (Block *block = rig->blocks, *next; block; block = next) {
        next = block->next;
        if (block->device) rig->device->release(rig->device, block->device);
        free(block->host);
        free(block);
    }
    if (rig->device) rig->device->close(rig->device);
    *rig = (Rig){0};
}

static uint8_t poison_byte(const Block *block, size_t at) {
    return (uint8_t)(block->poison >> (at % 2 * 8));
}

static void check_guard(Rig *rig, const Block *block, size_t first) {
    uint8_t guard[GUARD_BYTES];
    rig->device->download(rig->device, guard, block->device + first, sizeof guard);
    for (size_t i = 0; i < sizeof guard; i++)
        if (guard[i] != poison_byte(block, first + i))
            fail_msg("byte %td of an array of %zu bytes was written",
                     (ptrdiff_t)(first + i) - (ptrdiff_t)block->offset, block->n_bytes);
}

static void check_device(Rig *rig) {
    const char *failure = rig->device->sync(rig->device);
    if (failure) fail_msg("the device failed: %s", failure);
}

void rig_check_memory(Rig *rig) {
    check_device(rig);
    for (const Block *block = rig->blocks; block; block = block->next) {
        if (!block->device) continue;
        check_guard(rig, block, block->offset - GUARD_BYTES);
        check_guard(rig, block, block->offset + block->n_bytes);
    }
}

void rig_reserve(Rig *rig, Workload workload) {
    if (!workload.max_tokens) workload.max_tokens = 1;
    if (!workload.max_context) workload.max_context = 1;
    if (!workload.max_sequences) workload.max_sequences = 1;
    if (!workload.max_width) workload.max_width = 8;
    if (!workload.heads.dim) workload.heads = (Heads){1, 1, 64};
    assert_true(rig->device->reserve(rig->device, &workload));
}

void rig_switch_off(Rig *rig, Optimisations unwanted) {
    Optimisations *uses = &rig->device->uses;
    uses->fusion &= !unwanted.fusion;
    uses->pipelining &= !unwanted.pipelining;
    uses->split_keys &= !unwanted.split_keys;
    uses->shared_prefix &= !unwanted.shared_prefix;
}

/* The high half of a 64-bit linear congruential generator. */
double rig_uniform(Rig *rig) {
    rig->random = rig->random * 6364136223846793005ULL + 1442695040888963407ULL;
    return ((double)(rig->random >> 32) + 0.5) * 0x1p-32;
}

double rig_normal(Rig *rig) {
    double radius = sqrt(-2 * log(rig_uniform(rig)));
    return radius * cos(2 * M_PI * rig_uniform(rig));
}

int rig_below(Rig *rig, int limit) { return (int)(rig_uniform(rig) * limit); }

int32_t *rig_permutation(Rig *rig, int n) {
    int32_t *items = rig_host(rig, n, sizeof *items);
    for (int i = 0; i < n; i++) {
        int other = rig_below(rig, i + 1);
        items[i] = items[other];
        items[other] = i;
    }
    return items;
}

void *rig_host(Rig *rig, size_t n, size_t item_bytes) {
    Block *block = add_block(rig);
    block->host = checked_calloc(n, item_bytes);
    return block->host;
}

void *rig_poisoned(Rig *rig, size_t n_bytes, size_t alignment) {
    Block *block = add_block(rig);
    block->offset = GUARD_BYTES + alignment;
    block->n_bytes = n_bytes;
    /* Signalling NaNs change under any arithmetic, and a payload of the block's own shows a copy
     * from one guard to another. */
    block->poison = (uint16_t)(0x7f81 + rig_below(rig, 63));
    size_t total = block->offset + n_bytes + GUARD_BYTES;
    block->device = rig->device->alloc(rig->device, total);
    assert_non_null(block->device);

    uint8_t *poison = checked_calloc(total, 1);
    for (size_t i = 0; i < total; i++) poison[i] = poison_byte(block, i);
    rig->device->upload(rig->device, block->device, poison, total);
    free(poison);
    return block->device + block->offset;
}

static void *upload_aligned(Rig *rig, const void *host, size_t n_bytes, size_t alignment) {
    void *memory = rig_poisoned(rig, n_bytes, alignment);
    rig->device->upload(rig->device, memory, host, n_bytes);
    return memory;
}

void *rig_upload(Rig *rig, const void *host, size_t n_bytes) {
    return upload_aligned(rig, host, n_bytes, ARRAY_ALIGNMENT);
}

const int32_t *rig_indices(Rig *rig, const int32_t *host, int n) {
    return upload_aligned(rig, host, n * sizeof *host, sizeof *host);
}

void *rig_peek(Rig *rig, const void *memory, size_t n_bytes) {
    check_device(rig);
    void *host = rig_host(rig, n_bytes, 1);
    rig->device->download(rig->device, host, memory, n_bytes);
    return host;
}

/* FNV-1a */
void rig_digest(Rig *rig, const void *host, size_t n_bytes) {
    const uint8_t *bytes = host;
    for (size_t i = 0; i < n_bytes; i++) rig->digest = (rig->digest ^ bytes[i]) * 0x100000001b3ULL;
}

void *rig_download(Rig *rig, const void *memory, size_t n_bytes) {
    void *host = rig_peek(rig, memory, n_bytes);
    rig_digest(rig, host, n_bytes);
    return host;
}
