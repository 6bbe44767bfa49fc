#include "engine/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_write(Error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
}

void error_prepend(Error *err, const char *format, ...) {
    char context[sizeof err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    Error cause = *err;
    error_write(err, "%s: %s", context, cause.message);
}
