/* log.h: progress and warnings, a line at a time on stderr, and the clock that times them. */
#ifndef BASE_LOG_H
#define BASE_LOG_H
#include "engine/base/error.h"

PRINTF_LIKE(1) void log_info(const char *format, ...);
PRINTF_LIKE(1) void log_warning(const char *format, ...);

/* Seconds since an arbitrary moment; never goes back. */
double clock_seconds(void);

#endif
