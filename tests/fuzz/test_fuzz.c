/* A quick run of every harness, the same each time: its seeds, and then mutations of them. A seed
 * with a part "refusal" must be refused in those words, and any other accepted. An argument is a
 * pattern for the targets' names. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "engine/base/files.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/sandbox.h"
#include "tests/fuzz/target.h"

enum { MAX_WALK = 8 };
#ifdef __SANITIZE_ADDRESS__
enum { SLOWNESS = 4 }; /* so it makes only the first of the runs */
#else
enum { SLOWNESS = 1 };
#endif

typedef VEC(Input) Inputs;

static void add_seed(Inputs *good, const FuzzTarget *target, const char *path) {
    Input seed = input_read(path);
    Error err;
    bool ok = target_run(target, &seed, &err);
    Strings refusal = input_lines(&seed, "refusal");
    if (refusal.n ? ok || !strstr(err.message, refusal.items[0]) : !ok)
        fail_msg("%s: %s", path, ok ? "it was accepted" : err.message);
    strings_free(&refusal);
    if (ok)
        VEC_PUSH(good, seed);
    else
        input_free(&seed);
}

static Inputs check_seeds(const FuzzTarget *target) {
    Inputs good = {0};
    Strings names = {0};
    Error err;
    char *folder = path_join(SEEDS_FOLDER, target->name);
    REQUIRE_OK(folder_list(&names, folder, &err), &err);
    for (size_t i = 0; i < names.n; i++) {
        char *path = path_join(folder, names.items[i]);
        add_seed(&good, target, path);
        free(path);
    }
    free(folder);
    strings_free(&names);
    return good;
}

/* Mutations add up for as long as they are accepted. Returns how many were. */
static int walk(const FuzzTarget *target, const Input *seed, int *n_runs, Rng *rng) {
    Text text = input_print(seed);
    int n_accepted = 0;
    for (bool ok = true; ok && n_accepted < MAX_WALK && text.n < MAX_INPUT_BYTES; ++*n_runs) {
        Input input = input_parse(text.items, text.n);
        mutate(&input, target->words, rng);
        VEC_FREE(&text);
        text = input_print(&input);
        sandbox_write("input", &text);
        Error err;
        ok = target_run(target, &input, &err);
        n_accepted += ok;
        input_free(&input);
    }
    VEC_FREE(&text);
    return n_accepted;
}

static void survives(void **state) {
    const FuzzTarget *target = *state;
    Inputs seeds = check_seeds(target);
    REQUIRE(seeds.n > 0);
    Rng rng = {.key = rng_derive_text(0, target->name)};
    int n_runs = 0, n_accepted = 0;
    while (n_runs < target->n_quick_runs / SLOWNESS)
        n_accepted += walk(target, &seeds.items[rng_below(&rng, seeds.n)], &n_runs, &rng);
    for (size_t i = 0; i < seeds.n; i++) input_free(&seeds.items[i]);
    VEC_FREE(&seeds);
    print_message("%s accepted %d of %d\n", target->name, n_accepted, n_runs);
    /* Otherwise the mutations stop at the syntax, or change nothing. */
    assert_in_range(n_accepted, n_runs / 20, n_runs - n_runs / 50);
}

int main(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    print_message("After a crash, its input is in %s\n", sandbox_path("input"));
    for (const FuzzTarget *const *target = TARGETS; *target; target++) {
        const struct CMUnitTest tests[] = {
            {.name = (*target)->name, .test_func = survives, .initial_state = (void *)*target}};
        if (cmocka_run_group_tests(tests, NULL, NULL)) _Exit(1); /* which leaves the input there */
    }
    return 0;
}
