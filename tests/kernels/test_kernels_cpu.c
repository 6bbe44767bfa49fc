/* The kernel cases on every instruction set that this chip has. Usage: PROGRAM [PATTERN] */
#include <stdio.h>
#include <string.h>

#include "tests/kernels/cases.h"

static Device *open_cpu(const char *isa, int n_threads, char why[DEVICE_MESSAGE_BYTES]) {
    return cpu_device_open(n_threads, isa, why);
}

int main(int argc, char **argv) {
    static const char *const isas[] = {"avx512", "avx2", "portable"};
    int status = 0;
    for (size_t i = 0; i < sizeof isas / sizeof *isas; i++) {
        char why[DEVICE_MESSAGE_BYTES];
        Device *device = cpu_device_open(1, isas[i], why);
        if (!device && strcmp(isas[i], "portable") != 0) {
            printf("Skipped %s: %s\n", isas[i], why);
            continue;
        }
        if (device) device->close(device);
        status |= cases_run(&(Backend){isas[i], ON_CPU, open_cpu}, argc, argv);
    }
    return status;
}
