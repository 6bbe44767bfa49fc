/* scratch.h: cmocka, a few assertions, and a temporary path for each test. */
#ifndef TESTS_SEARCH_SCRATCH_H
#define TESTS_SEARCH_SCRATCH_H
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "engine/base/files.h"

extern Error failure;

/* Fails with the message in `failure`. */
void expect_ok(bool ok);
void expect_text(const char *text, const char *part);

/* *state is a path at which nothing is yet, and which is removed afterwards. */
#define SCRATCH_TEST(test) cmocka_unit_test_setup_teardown(test, scratch_set_up, scratch_tear_down)
int scratch_set_up(void **state);
int scratch_tear_down(void **state);

#endif
