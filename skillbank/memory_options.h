/* memory_options.h: the options that all memories share. */
#ifndef SKILLBANK_MEMORY_OPTIONS_H
#define SKILLBANK_MEMORY_OPTIONS_H
#include "engine/rollout/options.h"

typedef struct {
    char *init;
    bool frozen;
    double off_policy_share;
} MemoryOptions;

extern const ConfigRow MEMORY_ROWS[];

/* Depends on the seed and the step alone, so ranks and resumed runs agree. */
bool step_draws(const RunInfo *run, int step, const char *what, double chance);
/* Whether a step that sees the memory is trained as if it had not. */
bool step_is_off_policy(const MemoryOptions *options, const RunInfo *run, int step);

#endif
