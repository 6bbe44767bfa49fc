/* The kernel cases on what an Arm chip chooses by itself, which must be NEON.
 * Usage: PROGRAM [PATTERN] */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/kernels/cases.h"

static Device *open_isa(const char *isa, int n_threads, char why[DEVICE_MESSAGE_BYTES]) {
    return cpu_device_open((CpuOptions){.n_threads = n_threads, .isa = isa}, why);
}

/* By its name, and by having kernels of its own. */
static bool chooses_neon(void) {
    char why[DEVICE_MESSAGE_BYTES];
    Device *chosen = open_isa("auto", 1, why), *portable = open_isa("portable", 1, why);
    bool is_neon = chosen && portable && strstr(chosen->description, ", neon,") &&
                   chosen->linear_forward != portable->linear_forward;
    if (chosen) chosen->close(chosen);
    if (portable) portable->close(portable);
    return is_neon;
}

int main(int argc, char **argv) {
    if (!chooses_neon()) {
        fputs("cpu.isa=auto does not take the NEON kernels\n", stderr);
        return EXIT_FAILURE;
    }
    return cases_run(&(Backend){.name = "neon", .scope = ON_CPU, .open = open_isa}, argc, argv);
}
