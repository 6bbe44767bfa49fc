/* output_file.h: a file that the user names for a command to write. */
#ifndef SHARED_OUTPUT_FILE_H
#define SHARED_OUTPUT_FILE_H
#include "engine/base/error.h"

typedef struct {
    const char *option; /* that names it */
    const char *noun;   /* such as "a report" */
    bool (*is_one)(const char *path);
} OutputKind;

/* Fails unless `path` is new in a folder that exists, or is a plain file of that kind. */
bool output_file_check(const char *path, const OutputKind *kind, Error *err);

#endif
