#include "tools/twinroll/bench/machine.h"

#include <stdio.h>

#include "tools/twinroll/bench/noise.h"
#include "tools/twinroll/bench/timing.h"

/* A probe doubles its side until it is this large or this slow. */
enum { FIRST_SIDE = 64, MAX_PRODUCT_SIDE = 8192, MAX_ARRAY_SIDE = 32768, N_RUNS = 3 };
static const double SLOW_S = 0.01;

/* Square arrays. */
typedef struct {
    Arena arena;
    int side;
    Act *x, *y;
    Linear linear;
    float *norm;
} Probe;

typedef struct {
    Cost (*lay_out)(Probe *);
    bool (*run)(void *probe, Error *);
    int max_side;
} ProbeKind;

static Cost lay_out_product(Probe *probe) {
    int side = probe->side;
    probe->x = noise_acts(&probe->arena, side, side);
    probe->y = arena_acts(&probe->arena, side, side);
    /* A GPU's matrix of such a size is plain rows of bf16. */
    probe->linear.weight = (Matrix){side, side, DTYPE_BF16, noise_acts(&probe->arena, side, side)};
    return (Cost){.flops = 2.0 * side * side * side};
}

static size_t count_array_bytes(const Probe *probe) {
    return (size_t)probe->side * (size_t)probe->side * probe->arena.device->act_bytes;
}

static Cost lay_out_array(Probe *probe) {
    probe->x = noise_acts(&probe->arena, probe->side, probe->side);
    probe->norm = ARENA_ARRAY(&probe->arena, float, 1);
    return (Cost){.bytes = (double)count_array_bytes(probe)};
}

static bool multiply(void *user, Error *err) {
    (void)err;
    const Probe *probe = user;
    Device *device = probe->arena.device;
    device->linear_forward(device, probe->y, NULL, probe->x, NULL, &probe->linear, NULL,
                           probe->side);
    return true;
}

static bool read_array(void *user, Error *err) {
    (void)err;
    const Probe *probe = user;
    Device *device = probe->arena.device;
    device->grad_norm(device, probe->norm, (const float *)probe->x,
                      count_array_bytes(probe) / sizeof(float));
    return true;
}

static bool clear_array(void *user, Error *err) {
    (void)err;
    const Probe *probe = user;
    probe->arena.device->zero(probe->arena.device, probe->x, count_array_bytes(probe));
    return true;
}

static bool time_probe(Timing *timing, Device *device, const ProbeKind *kind, int side,
                       Error *err) {
    Probe probe = {.arena = {.device = device}, .side = side};
    kind->lay_out(&probe);
    if (!arena_open(&probe.arena, probe.arena.n_used, "measuring its peak", err)) return false;
    Work work = {device, NULL, kind->run, &probe, kind->lay_out(&probe)};
    bool ok = timing_repeat_brief(timing, &work, N_RUNS, err);
    arena_close(&probe.arena);
    return ok;
}

/* Only the last size counts, since a cache holds the first ones. */
static bool raise_ceilings(Ceilings *ceilings, Device *device, const ProbeKind *kind, Error *err) {
    Timing timing = {0};
    for (int side = FIRST_SIDE; side <= kind->max_side && timing.seconds < SLOW_S; side *= 2)
        if (!time_probe(&timing, device, kind, side, err)) return false;
    ceilings->flops_per_s = MAX(ceilings->flops_per_s, timing.cost.flops / timing.fastest_s);
    ceilings->bytes_per_s = MAX(ceilings->bytes_per_s, timing.cost.bytes / timing.fastest_s);
    return true;
}

static bool measure_gpu(Ceilings *ceilings, Device *device, Error *err) {
    static const ProbeKind KINDS[] = {{lay_out_product, multiply, MAX_PRODUCT_SIDE},
                                      {lay_out_array, read_array, MAX_ARRAY_SIDE},
                                      {lay_out_array, clear_array, MAX_ARRAY_SIDE}};
    Workload least = {.max_tokens = 1, .max_context = 1, .max_width = 8, .heads = {1, 1, 64}};
    bool ok = device_reserve(device, &least, err);
    for (size_t k = 0; ok && k < COUNT_OF(KINDS); k++)
        ok = raise_ceilings(ceilings, device, &KINDS[k], err);
    return ok;
}

bool machine_measure_ceilings(Ceilings *out, Device *device, Cluster *cluster, Error *err) {
    Ceilings own = {0};
    cluster_barrier(cluster);
    if (!device->caps.host_memory) {
        if (!measure_gpu(&own, device, err)) return false;
    } else if (!cpu_measure_ceilings(&own, device)) {
        return error_set(err, "no memory for the array that measures bandwidth");
    }
    float sums[] = {(float)own.flops_per_s, (float)own.bytes_per_s};
    cluster_add_floats(cluster, sums, COUNT_OF(sums));
    *out = (Ceilings){sums[0], sums[1]};
    return true;
}

void machine_reset_resident_peak(void) {
    FILE *file = fopen("/proc/self/clear_refs", "we");
    if (!file) return;
    fputs("5", file); /* see proc(5) */
    fclose(file);
}

size_t machine_resident_peak_bytes(void) {
    FILE *file = fopen("/proc/self/status", "re");
    if (!file) return 0;
    const char *label = "VmHWM:";
    char line[256];
    size_t n_kib = 0;
    while (fgets(line, sizeof line, file))
        if (text_starts_with(line, label)) n_kib = strtoull(line + strlen(label), NULL, 10);
    fclose(file);
    return n_kib << 10;
}
