/* script.h: runs one of the shipped Python scripts, on one argument. */
#ifndef BASE_SCRIPT_H
#define BASE_SCRIPT_H
#include <sys/types.h>

#include "engine/base/error.h"

/* The Python that runs scripts unless a setting names one: $TWINROLL_PYTHON, or else python3. */
const char *script_python(void);

/* `name` is as for path_resource. The two descriptors become its stdout and stderr. */
bool script_start(pid_t *pid, const char *name, const char *argument, int output, int errors,
                  Error *err);
/* Waits, without seeming hung to other ranks. Returns whether it exited with 0. */
bool script_wait(pid_t pid);

#endif
