/* device.c: opens the CPU device with the kernels of one instruction set. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/cpu.h"

typedef struct {
    const char *name;
    void (*install)(Device *);      /* NULL if this chip cannot run it */
    void (*install_bf16)(Device *); /* likewise */
} InstructionSet;

enum { AVX512, AVX2, NEON, PORTABLE, N_INSTRUCTION_SETS }; /* best first */

static void list_instruction_sets(InstructionSet sets[N_INSTRUCTION_SETS]) {
    sets[AVX512] = (InstructionSet){"avx512", NULL, NULL};
    sets[AVX2] = (InstructionSet){"avx2", NULL, NULL};
    sets[NEON] = (InstructionSet){"neon", NULL, NULL};
    sets[PORTABLE] = (InstructionSet){"portable", cpu_install_vector_portable, NULL};
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        sets[AVX2].install = cpu_install_vector_avx2;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
        sets[AVX512].install = cpu_install_vector_avx512;
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512bf16"))
        sets[AVX512].install_bf16 = cpu_install_bf16;
#elif defined(__aarch64__)
    sets[NEON].install = cpu_install_vector_neon; /* every such chip has it */
#endif
}

static bool choose_instruction_set(InstructionSet *chosen, const char *isa,
                                   char why[DEVICE_MESSAGE_BYTES]) {
    InstructionSet sets[N_INSTRUCTION_SETS];
    list_instruction_sets(sets);
    for (int i = 0; i < N_INSTRUCTION_SETS; i++) {
        bool named = strcmp(isa, sets[i].name) == 0;
        if (sets[i].install && (named || strcmp(isa, "auto") == 0)) {
            *chosen = sets[i];
            return true;
        }
        if (named) {
            snprintf(why, DEVICE_MESSAGE_BYTES,
                     "this CPU lacks %s; \"auto\" takes the best instruction set that it has", isa);
            return false;
        }
    }
    snprintf(why, DEVICE_MESSAGE_BYTES,
             "unknown instruction set \"%s\"; use auto, avx512, avx2, neon or portable", isa);
    return false;
}

static void describe(CpuDevice *cpu, const char *isa) {
    char chip[64] = "CPU", line[256];
    FILE *file = fopen("/proc/cpuinfo", "r");
    if (file) {
        while (fgets(line, sizeof line, file))
            if (sscanf(line, "model name : %63[^\n]", chip) == 1) break;
        fclose(file);
    }
    snprintf(cpu->device.description, sizeof cpu->device.description, "%s, %s%s, %d thread%s", chip,
             isa, cpu->rounds_weights ? " bf16" : "", cpu->n_threads,
             cpu->n_threads == 1 ? "" : "s");
}

static void close_device(Device *device) {
    device->release(device, cpu_of(device)->workspace);
    free(device);
}

/* Operations finish before they return, so the host's clock times them, nothing is left to wait
 * for, and none can fail. */

static const char *sync_device(Device *device) {
    (void)device;
    return NULL;
}

static void enter(Device *device, Phase phase) {
    CpuDevice *cpu = cpu_of(device);
    double now_s = omp_get_wtime();
    if (cpu->phase != PHASE_NONE) cpu->times.seconds[cpu->phase] += now_s - cpu->entered_s;
    cpu->phase = phase;
    cpu->entered_s = now_s;
}

static PhaseTimes read_phases(Device *device) { return cpu_of(device)->times; }

static void replay(Device *device, const GraphKey *key, void (*run)(void *), void *user) {
    (void)device, (void)key;
    run(user);
}

static void forget_graphs(Device *device) { (void)device; }

static Ticket fetch(Device *device, void *host, const void *memory, size_t n_bytes) {
    device->download(device, host, memory, n_bytes);
    return 0;
}

static const char *collect(Device *device, Ticket ticket) {
    (void)ticket;
    return device->sync(device);
}

static void feed(Device *device, int32_t *ids, const Sample *samples, int n) {
    (void)device;
    for (int i = 0; i < n; i++)
        if (ids[i] < 0) ids[i] = samples[-1 - ids[i]].token;
}

static void install_queue(Device *device) {
    device->queue = (Queue){.enter = enter,
                            .read_phases = read_phases,
                            .replay = replay,
                            .forget_graphs = forget_graphs,
                            .fetch = fetch,
                            .collect = collect,
                            .feed = feed};
}

Device *cpu_device_open(CpuOptions options, char why[DEVICE_MESSAGE_BYTES]) {
    if (options.n_threads < 0) {
        snprintf(why, DEVICE_MESSAGE_BYTES, "cannot run on %d threads", options.n_threads);
        return NULL;
    }
    InstructionSet set;
    if (!choose_instruction_set(&set, options.isa, why)) return NULL;
    if (options.bf16 && !set.install_bf16) {
        snprintf(why, DEVICE_MESSAGE_BYTES,
                 "bf16 needs the AVX-512 BF16 instructions, which %s on this CPU lacks", set.name);
        return NULL;
    }
    CpuDevice *cpu = malloc(sizeof *cpu);
    if (!cpu) {
        snprintf(why, DEVICE_MESSAGE_BYTES, "out of memory opening the CPU device");
        return NULL;
    }
    *cpu = (CpuDevice){
        .device = {.kind = "cpu",
                   .act_bytes = sizeof(float),
                   .caps = {.host_memory = true,
                            .batch_tokens = 512,
                            .microbatch_tokens = 1024,
                            .logit_rows = 128,
                            .memory_share = 0.7},
                   .close = close_device,
                   .sync = sync_device},
        .n_threads = options.n_threads ? options.n_threads : omp_get_max_threads(),
    };
    cpu_install_memory(&cpu->device);
    install_queue(&cpu->device);
    cpu_install_advantages(&cpu->device);
    set.install(&cpu->device);
    if (options.bf16) set.install_bf16(&cpu->device);
    describe(cpu, set.name);
    return &cpu->device;
}
