/* fork.h: forked twins as a Memory, and their options. docs/method.md gives the method. */
#ifndef SKILLBANK_FORK_FORK_H
#define SKILLBANK_FORK_FORK_H
#include "engine/config/config.h"

typedef struct {
    int width, twins, skills, updates;
    double budget, distil;
} ForkOptions;

extern const ConfigRow FORK_ROWS[];
extern const struct MemoryKind FORK_MEMORY;

#endif
