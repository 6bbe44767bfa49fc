/* stated.c: a GPU that is not there, to plan for. It has the back end's sizes, and takes an adapter
 * so that one can be checked. It computes nothing. */
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/sizes.h"

typedef struct {
    Device base;
    size_t free_bytes;
} StatedGpu;

static void close_device(Device *device) { free(device); }

static size_t available_bytes(Device *device) { return ((StatedGpu *)device)->free_bytes; }

static void *alloc(Device *device, size_t n_bytes) {
    (void)device;
    return aligned_alloc(256, (n_bytes / 256 + 1) * 256);
}

static void release(Device *device, void *memory) {
    (void)device;
    free(memory);
}

static void copy(Device *device, void *to, const void *from, size_t n_bytes) {
    (void)device;
    memcpy(to, from, n_bytes);
}

static void lora_pack(Device *device, const Lora *lora) { (void)device, (void)lora; }

static void forget_graphs(Device *device) { (void)device; }

Device *cuda_device_state(size_t free_bytes) {
    StatedGpu *gpu = malloc(sizeof *gpu);
    if (!gpu) return NULL;
    *gpu = (StatedGpu){.base = {.description = "a stated GPU, with memory.limit_gb free",
                                .queue = {.forget_graphs = forget_graphs},
                                .close = close_device,
                                .available_bytes = available_bytes,
                                .alloc = alloc,
                                .release = release,
                                .upload = copy,
                                .download = copy,
                                .lora_pack = lora_pack},
                       .free_bytes = free_bytes};
    cuda_install_sizes(&gpu->base);
    return &gpu->base;
}
