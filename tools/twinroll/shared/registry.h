/* registry.h: the list of commands. */
#ifndef SHARED_REGISTRY_H
#define SHARED_REGISTRY_H
#include "tools/twinroll/shared/commands.h"

/* In the order of --help, ending with NULL. */
extern const Command *const COMMANDS[];

/* NULL if there is none. */
const Command *registry_find(const char *name);

#endif
