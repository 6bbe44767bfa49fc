/* log.h: progress and warnings, a line at a time on stderr, and the clock that times them.
 * Control characters, which a model or an environment may have written, show as "?". */
#ifndef BASE_LOG_H
#define BASE_LOG_H
#include "engine/base/error.h"

PRINTF_LIKE(1) void log_info(const char *format, ...);
PRINTF_LIKE(1) void log_warning(const char *format, ...);
PRINTF_LIKE(1) void log_error(const char *format, ...);

/* On a terminal, shows a line until the next of any kind replaces it. Elsewhere it does nothing. */
void log_transient(const char *line);

/* Ranks other than 0 log only warnings and errors, under their number. Call it before any thread.
 */
void log_set_rank(int rank);

/* Seconds since an arbitrary moment; never goes back. */
double clock_seconds(void);
/* Processor time that all threads of this process have used. */
double clock_cpu_seconds(void);

typedef struct {
    char text[32];
} Duration;

/* As 1:02:03. */
Duration clock_format(double seconds);

#endif
