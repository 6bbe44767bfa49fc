/* log.h: log lines and a progress bar on stderr, and the clock that times them.
 * Control characters, which a model or an environment may have written, show as "?". */
#ifndef BASE_LOG_H
#define BASE_LOG_H
#include <stddef.h>

#include "engine/base/error.h"

PRINTF_LIKE(1) void log_info(const char *format, ...);
PRINTF_LIKE(1) void log_warning(const char *format, ...);
PRINTF_LIKE(1) void log_error(const char *format, ...);

/* Ranks other than 0 log only warnings and errors, under their number. Call before any thread. */
void log_set_rank(int rank);

/* A live progress bar at the foot of a terminal, for the main thread only. Where stderr is a file
 * or a pipe, as in a Slurm job, and on ranks other than 0, these do nothing. */

/* From now on the bar measures the run. `seconds_left` is 0 if it is not known yet. */
void status_begin_step(int step, int n_steps, double seconds_left);
/* Shows what is being done, and how much of it unless `n_total` is 0. Cheap enough for every pass
 * of the model. `activity` must outlive the bar. */
void status_show(const char *activity, size_t n_done, size_t n_total);
void status_clear(void);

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
