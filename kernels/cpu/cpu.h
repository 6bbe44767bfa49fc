/* cpu.h: what the files of the CPU back end share: the device's state, its threads and workspace.
 * The files in vector/ are compiled once for each instruction set. */
#ifndef KERNELS_CPU_CPU_H
#define KERNELS_CPU_CPU_H
#include <assert.h>

#include "kernels/device.h"

enum { CACHE_LINE_BYTES = 64 };

typedef struct {
    Device device;
    int n_threads;
    bool rounds_weights; /* every Matrix is stored as bf16 */
    char *workspace;
    size_t reserved_bytes;
    Phase phase;
    double entered_s;
    PhaseTimes times;
} CpuDevice;

static inline CpuDevice *cpu_of(Device *device) { return (CpuDevice *)device; }
static inline int min_int(int a, int b) { return a < b ? a : b; }
static inline int max_int(int a, int b) { return a > b ? a : b; }
static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t max_size(size_t a, size_t b) { return a > b ? a : b; }

static inline int ceil_div(int n, int divisor) {
    assert(divisor > 0);
    return (n + divisor - 1) / divisor;
}

/* Where share `index` starts when `n` things are cut into `n_shares` near-equal shares. */
static inline int share_start(int n, int index, int n_shares) {
    return (int)((int64_t)n * index / n_shares);
}

/* The OpenMP team for a job of about `n_cycles`: one, if starting the others would cost more than
 * it saves, or else all of them, since OpenMP ends the threads that a smaller team leaves out. */
static inline int cpu_team(Device *device, size_t n_cycles) {
    enum { MIN_PARALLEL_CYCLES = 20000 };
    return n_cycles < MIN_PARALLEL_CYCLES ? 1 : cpu_of(device)->n_threads;
}

/* A bump allocator on the workspace. One with no memory only counts, so the code that lays out an
 * operation's arrays also sizes the workspace. */
typedef struct {
    char *memory;
    size_t used_bytes, capacity_bytes;
} Bump;

static inline Bump cpu_workspace(Device *device) {
    const CpuDevice *cpu = cpu_of(device);
    assert(cpu->workspace && "no workload is reserved");
    return (Bump){.memory = cpu->workspace, .capacity_bytes = cpu->reserved_bytes};
}

static inline void *bump_alloc(Bump *bump, size_t n_bytes) {
    size_t start = bump->used_bytes;
    bump->used_bytes += (n_bytes + CACHE_LINE_BYTES - 1) / CACHE_LINE_BYTES * CACHE_LINE_BYTES;
    if (!bump->memory) return NULL;
    assert(bump->used_bytes <= bump->capacity_bytes && "the call exceeds every workload");
    return bump->memory + start;
}

static inline float *bump_floats(Bump *bump, size_t n_rows, size_t width) {
    return bump_alloc(bump, n_rows * width * sizeof(float));
}

/* Each sets its own operations of `device`. */
void cpu_install_memory(Device *device);
void cpu_install_advantages(Device *device);
void cpu_install_vector_portable(Device *device);
void cpu_install_vector_neon(Device *device);
void cpu_install_vector_avx2(Device *device);
void cpu_install_vector_avx512(Device *device);
/* Replaces the large products of cpu_install_vector_avx512. */
void cpu_install_bf16(Device *device);

#endif
