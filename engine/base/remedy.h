/* remedy.h: commands for a message to suggest, which work as they stand in the user's shell. */
#ifndef BASE_REMEDY_H
#define BASE_REMEDY_H
#include "engine/base/error.h"

/* Ends the error with ": run `COMMAND`", and returns false. The command runs tools/SCRIPT, wherever
 * this program's copy of it is, on one argument. */
bool remedy_suggest(Error *err, const char *script, const char *argument);

#endif
