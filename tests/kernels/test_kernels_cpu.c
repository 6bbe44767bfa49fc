/* The kernel cases on every instruction set that this chip has, and with products in bf16.
 * Usage: PROGRAM [PATTERN] */
#include <stdio.h>
#include <string.h>

#include "tests/kernels/cases.h"

static Device *open_fp32(const char *isa, int n_threads, char why[DEVICE_MESSAGE_BYTES]) {
    return cpu_device_open((CpuOptions){.n_threads = n_threads, .isa = isa}, why);
}

static Device *open_bf16(const char *name, int n_threads, char why[DEVICE_MESSAGE_BYTES]) {
    (void)name;
    return cpu_device_open((CpuOptions){.n_threads = n_threads, .isa = "avx512", .bf16 = true},
                           why);
}

int main(int argc, char **argv) {
    static const Backend backends[] = {
        {"avx512", ON_CPU, open_fp32, false, 0},   {"avx512 bf16", ON_CPU, open_bf16, true, 0},
        {"avx2", ON_CPU, open_fp32, false, 0},     {"neon", ON_CPU, open_fp32, false, 0},
        {"portable", ON_CPU, open_fp32, false, 0},
    };
    int status = 0;
    for (size_t i = 0; i < sizeof backends / sizeof *backends; i++) {
        const Backend *backend = &backends[i];
        char why[DEVICE_MESSAGE_BYTES];
        Device *device = backend->open(backend->name, 1, why);
        if (!device && strcmp(backend->name, "portable") != 0) {
            printf("Skipped %s: %s\n", backend->name, why);
            continue;
        }
        if (device) device->close(device);
        status |= cases_run(backend, argc, argv);
    }
    return status;
}
