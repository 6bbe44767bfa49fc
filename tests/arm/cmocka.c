#include "tests/arm/cmocka.h"

#include <assert.h>
#include <setjmp.h>
#include <stdarg.h>

static jmp_buf on_failure;

void cmocka_fail(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s:%d: ", file, line);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    longjmp(on_failure, 1);
}

static bool run_test(const struct CMUnitTest *test, void **state) {
    if (setjmp(on_failure)) return false;
    if (test->setup_func) assert_int_equal(test->setup_func(state), 0);
    test->test_func(state);
    return true;
}

static bool tear_down(const struct CMUnitTest *test, void **state) {
    if (setjmp(on_failure)) return false;
    return !test->teardown_func || test->teardown_func(state) == 0;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): the library's name
int _cmocka_run_group_tests(const char *group, const struct CMUnitTest *tests, size_t n_tests,
                            Fixture *setup, Fixture *teardown) {
    assert(!setup && !teardown);
    int n_failed = 0;
    for (const struct CMUnitTest *test = tests; test < tests + n_tests; test++) {
        void *state = test->initial_state;
        printf("%s ... ", test->name);
        fflush(stdout); /* so that a crash shows its test */
        bool passed = run_test(test, &state);
        passed &= tear_down(test, &state);
        puts(passed ? "ok" : "FAILED");
        n_failed += !passed;
    }
    printf("%s: %d of %zu failed\n", group, n_failed, n_tests);
    return n_failed;
}
