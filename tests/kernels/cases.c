#include "tests/kernels/cases.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_CASES = 512 };

static const Case *const SECTIONS[] = {
    memory_cases,   linear_cases, row_cases,       fused_cases,     tree_cases,
    paged_cases,    choice_cases, advantage_cases, optimiser_cases, invariance_cases,
    gradient_cases, weight_cases, delta_cases,     bf16_cases,
};

typedef struct {
    const Backend *backend;
    const Case *item;
    Rig rig;
} Trial;

/* Returns the digest of the case's results. */
static uint64_t run_once(Trial *trial, int n_threads) {
    char why[DEVICE_MESSAGE_BYTES];
    Rig *rig = &trial->rig;
    rig_close(rig);
    rig->device = trial->backend->open(trial->backend->name, n_threads, why);
    if (!rig->device) fail_msg("%s", why);
    rig->bf16_products = trial->backend->bf16_products;
    for (const char *c = trial->item->name; *c; c++) rig->random = rig->random * 131 + (uint8_t)*c;
    trial->item->run(rig, trial->item->shape);
    rig_check_memory(rig);
    return rig->digest;
}

static void run_trial(void **state) {
    Trial *trial = *state;
    uint64_t digest = run_once(trial, 1);
    if (trial->backend->scope != ON_CPU) return;
    for (int n_threads = 2; n_threads <= 5; n_threads += 3)
        if (run_once(trial, n_threads) != digest)
            fail_msg("%d threads give other bits than one thread", n_threads);
}

static int close_trial(void **state) {
    Trial *trial = *state;
    rig_close(&trial->rig);
    return 0;
}

int cases_run(const Backend *backend, int argc, char **argv) {
    char pattern[256];
    snprintf(pattern, sizeof pattern, "*%s*", argc > 1 ? argv[1] : "");
    Trial trials[MAX_CASES];
    struct CMUnitTest tests[MAX_CASES];
    size_t n = 0;
    for (size_t s = 0; s < sizeof SECTIONS / sizeof *SECTIONS; s++) {
        for (const Case *item = SECTIONS[s]; item->name; item++) {
            if (!(item->scope & backend->scope) || (item->scope & backend->except)) continue;
            if (fnmatch(pattern, item->name, 0) != 0) continue;
            if (n == MAX_CASES) abort();
            trials[n] = (Trial){.backend = backend, .item = item};
            tests[n] = (struct CMUnitTest){item->name, run_trial, NULL, close_trial, &trials[n]};
            n++;
        }
    }
    if (n == 0) {
        fprintf(stderr, "no case's name matches %s\n", pattern);
        return EXIT_FAILURE;
    }
    printf("Back end: %s\n", backend->name);
    int n_failed = _cmocka_run_group_tests(backend->name, tests, n, NULL, NULL);
    return n_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
