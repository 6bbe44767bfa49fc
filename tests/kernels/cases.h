/* cases.h: the table of kernel cases, and the runner that puts a back end through it. */
#ifndef TESTS_KERNELS_CASES_H
#define TESTS_KERNELS_CASES_H
#include "tests/kernels/rig.h"

/* Where a case runs. Emulation is slow, and only a GPU is worth a real model's shapes. */
typedef enum {
    ON_CPU = 1,
    ON_EMULATOR = 2,
    ON_GPU = 4,
    ON_HARDWARE = ON_CPU | ON_GPU,
    ON_ALL = ON_CPU | ON_EMULATOR | ON_GPU,
} Scope;

typedef struct {
    const char *name;
    Scope scope;
    void (*run)(Rig *rig, const void *shape);
    const void *shape;
} Case;

/* Runs check_NAME on the file's own `Shape` with these fields, which also name the case. */
#define CASE(scope, name, ...)                                                                     \
    {                                                                                              \
#name ": " #__VA_ARGS__, scope, check_##name, &(const Shape) { __VA_ARGS__ }               \
    }

/* The table's sections. Each ends with a case that has no name. */
extern const Case memory_cases[], linear_cases[], row_cases[], fused_cases[], tree_cases[],
    paged_cases[], choice_cases[], advantage_cases[], optimiser_cases[], invariance_cases[],
    gradient_cases[], weight_cases[], delta_cases[], bf16_cases[];

typedef struct {
    const char *name;
    Scope scope;
    Device *(*open)(const char *name, int n_threads, char why[DEVICE_MESSAGE_BYTES]);
    bool bf16_products; /* see Rig */
    Scope except;       /* leaves out the cases that also run there */
} Backend;

/* Runs the cases whose names contain the shell pattern argv[1], or all of them, each on a fresh
 * device. On the CPU each runs at several thread counts, and must give the same bits at all.
 * Returns an exit status, which is a failure if nothing matches. */
int cases_run(const Backend *backend, int argc, char **argv);

#endif
