/* cmocka.h: the part of cmocka's interface that the kernel cases use. Debian has the library for
 * Arm only in a foreign architecture, which a test should not add to a user's system. */
#ifndef TESTS_ARM_CMOCKA_H
#define TESTS_ARM_CMOCKA_H
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef int Fixture(void **state); /* returns 0 if it worked */

struct CMUnitTest {
    const char *name;
    void (*test_func)(void **state);
    Fixture *setup_func, *teardown_func; /* either may be NULL */
    void *initial_state;
};

/* Returns how many tests failed. There may be no fixtures for the group as a whole. */
// NOLINTNEXTLINE(bugprone-reserved-identifier): the library's name
int _cmocka_run_group_tests(const char *group, const struct CMUnitTest *tests, size_t n_tests,
                            Fixture *setup, Fixture *teardown);

/* Ends the running test. */
_Noreturn void cmocka_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static inline bool cmocka_is_in_range(uintmax_t value, uintmax_t least, uintmax_t most) {
    return least <= value && value <= most;
}

#define print_error(...) fprintf(stderr, __VA_ARGS__)
#define fail_msg(...) cmocka_fail(__FILE__, __LINE__, __VA_ARGS__)
#define assert_true(condition) ((condition) ? (void)0 : fail_msg("not so: %s", #condition))
#define assert_false(condition) assert_true(!(condition))
#define assert_null(pointer) assert_true((pointer) == NULL)
#define assert_non_null(pointer) assert_true((pointer) != NULL)
#define assert_int_equal(a, b) assert_true((uintmax_t)(a) == (uintmax_t)(b))
#define assert_in_range(value, least, most) assert_true(cmocka_is_in_range(value, least, most))
#define assert_float_equal(a, b, epsilon) assert_true(fabsf((float)(a) - (float)(b)) <= (epsilon))
#define assert_memory_equal(a, b, n_bytes) assert_true(memcmp(a, b, n_bytes) == 0)

#endif
