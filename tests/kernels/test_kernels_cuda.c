/* The kernel cases on the CUDA back end: on a GPU or, if CUDA_SCOPE is ON_EMULATOR, under the
 * emulator. $TWINROLL_TEST_SETTINGS may switch optimisations off. Usage: PROGRAM [--large]
 * [PATTERN]
 * --large takes the cases that are otherwise left to a GPU. */
#include <stdio.h>

#include "engine/cluster/devices.h"
#include "tests/kernels/cases.h"

enum { EXIT_BAD_INPUT = 2, EXIT_SKIPPED = 77 };

static Optimisations unwanted;

static bool read_switches(Error *err) {
    const char *given = getenv("TWINROLL_TEST_SETTINGS");
    char *pairs = alloc_string(given ? given : ""), *rest = NULL;
    DeviceOptions options;
    config_init(CONFIG_OF(DEVICE_ROWS, &options));
    bool ok = true;
    for (char *pair = strtok_r(pairs, " ", &rest); ok && pair; pair = strtok_r(NULL, " ", &rest))
        ok = config_override(CONFIG_OF(DEVICE_ROWS, &options), pair, err);
    unwanted = (Optimisations){.fusion = !options.cuda.fusion,
                               .pipelining = !options.cuda.pipelining,
                               .split_keys = !options.cuda.split_keys,
                               .shared_prefix = !options.cuda.shared_prefix};
    config_free(CONFIG_OF(DEVICE_ROWS, &options));
    free(pairs);
    return ok;
}

static Device *open_cuda(const char *name, int n_threads, char why[DEVICE_MESSAGE_BYTES]) {
    (void)name;
    (void)n_threads;
    Device *device = cuda_device_open(0, why);
    if (device) rig_switch_off(&(Rig){.device = device}, unwanted);
    return device;
}

int main(int argc, char **argv) {
    Backend backend = {.name = "cuda", .scope = CUDA_SCOPE, .open = open_cuda};
    Error err;
    if (!read_switches(&err)) {
        fprintf(stderr, "%s\n", err.message);
        return EXIT_BAD_INPUT;
    }
    if (backend.scope == ON_GPU) {
        char why[DEVICE_MESSAGE_BYTES];
        Device *device = cuda_device_open(0, why);
        if (!device) {
            printf("Skipped: %s\n", why);
            return EXIT_SKIPPED;
        }
        printf("%s\n", device->description);
        device->close(device);
    }
    if (argc < 2 || !text_equal(argv[1], "--large")) return cases_run(&backend, argc, argv);
    backend.scope = ON_GPU;
    backend.except = ON_EMULATOR;
    return cases_run(&backend, argc - 1, argv + 1);
}
