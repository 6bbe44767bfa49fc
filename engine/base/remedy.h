/* remedy.h: commands for a message to suggest, which work as they stand in the user's shell. */
#ifndef BASE_REMEDY_H
#define BASE_REMEDY_H
#include "engine/base/error.h"

/* The command that runs tools/SCRIPT, wherever this program's copy of it is, on one argument. The
 * caller frees it. */
char *remedy_command(const char *script, const char *argument);

/* Ends the error with ": run `COMMAND`", and returns false. */
bool remedy_suggest(Error *err, const char *script, const char *argument);

#endif
