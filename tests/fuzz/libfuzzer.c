/* libfuzzer.c: what libFuzzer calls. `--target=NAME` chooses the parser; without it, they are
 * listed. */
#include <stdio.h>

#include "tests/fuzz/mutate.h"
#include "tests/fuzz/target.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t n_bytes, size_t max_bytes);

static const FuzzTarget *chosen;

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    static const char OPTION[] = "--target=";
    for (int i = 1; i < *argc; i++)
        for (const FuzzTarget *const *target = TARGETS; *target; target++)
            if (text_starts_with((*argv)[i], OPTION) &&
                text_equal((*argv)[i] + strlen(OPTION), (*target)->name))
                chosen = *target;
    if (chosen) return 0;
    for (const FuzzTarget *const *target = TARGETS; *target; target++) puts((*target)->name);
    exit(*argc == 1 ? 0 : 2);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes) {
    Input input = input_parse((const char *)data, n_bytes);
    Error err;
    target_run(chosen, &input, &err);
    input_free(&input);
    return 0;
}

/* libFuzzer's own mutations know which strings the parser has compared. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t n_bytes, size_t max_bytes, unsigned seed) {
    Rng rng = {.key = seed};
    if (rng_below(&rng, 4) == 0) return LLVMFuzzerMutate(data, n_bytes, max_bytes);
    Input input = input_parse((const char *)data, n_bytes);
    mutate(&input, chosen->words, &rng);
    Text text = input_print(&input);
    n_bytes = MIN(text.n, max_bytes);
    memcpy(data, text.items, n_bytes);
    VEC_FREE(&text);
    input_free(&input);
    return n_bytes;
}
