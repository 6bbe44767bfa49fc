/* rig.h: an agent with a tiny random model, which has a token for each byte. */
#ifndef TESTS_ENGINE_RIG_H
#define TESTS_ENGINE_RIG_H
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tools/twinroll/shared/runtime.h"

typedef struct {
    Settings settings;
    Runtime runtime;
    RolloutContext *context;
    Engine *engine;
} Rig;

/* The Error that `expect_ok` reports. */
extern Error failure;
void report_failure(void) __attribute__((noreturn));
#define expect_ok(call) ((call) ? (void)0 : report_failure())

/* Group fixtures, which write and remove the model. */
int rig_set_up(void **state);
int rig_tear_down(void **state);
const char *rig_model_folder(void);

/* GRPO on chores on the CPU, with short constrained actions, but for `overrides`: key=value
 * pairs with spaces between. */
Rig *rig_open(const char *overrides);
void rig_close(Rig *rig);

/* Plays a training step, and returns its metrics for the caller to delete. */
cJSON *rig_step(const Rig *rig, Groups *groups, int step);
/* A device array laid out as the adapter's parameters, for the caller to free. */
float *rig_download(const Rig *rig, const float *values);
Ids rig_encode(const Rig *rig, const char *text);

#endif
