#include "engine/base/log.h"

#include <math.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>
#include <uv.h>

#include "engine/base/text.h"

#define ERASE_LINE "\033[K"

static int own_rank;
static atomic_bool
    has_failed; /* any thread may then end the process, and must leave a clean line */

void log_set_rank(int rank) { own_rank = rank; }

static bool is_terminal(void) {
    const char *kind = getenv("TERM");
    return isatty(STDERR_FILENO) && kind && !text_equal(kind, "dumb");
}

/* The cursor goes back to the margin, where any process that shares the terminal can erase it. */
void log_transient(const char *line) {
    if (own_rank || !is_terminal() || (has_failed && *line)) return;
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    if (foreground > 0 && foreground != getpgrp()) return;
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    fprintf(stderr, "%.*s" ERASE_LINE "\r", (size.ws_col ? size.ws_col : 80) - 1, line);
}

/* In one write, as ranks share a terminal or a file. */
static void log_line(const char *prefix, const char *format, va_list args) {
    char *message = NULL;
    if (vasprintf(&message, format, args) < 0) return;
    text_mask_controls(message);
    Text line = {0};
    if (is_terminal()) text_add(&line, ERASE_LINE);
    if (own_rank) text_addf(&line, "[rank %d] ", own_rank);
    text_addf(&line, "%s%s\n", prefix, message);
    fputs(line.items, stderr);
    VEC_FREE(&line);
    free(message);
}

void log_info(const char *format, ...) {
    if (own_rank) return;
    va_list args;
    va_start(args, format);
    log_line("", format, args);
    va_end(args);
}

void log_warning(const char *format, ...) {
    va_list args;
    va_start(args, format);
    log_line("warning: ", format, args);
    va_end(args);
}

void log_error(const char *format, ...) {
    has_failed = true;
    va_list args;
    va_start(args, format);
    log_line("twinroll: ", format, args);
    va_end(args);
}

double clock_seconds(void) { return (double)uv_hrtime() * 1e-9; }

double clock_cpu_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }

Duration clock_format(double seconds) {
    Duration duration;
    unsigned long whole = (unsigned long)lround(seconds);
    snprintf(duration.text, sizeof duration.text, "%lu:%02lu:%02lu", whole / 3600, whole / 60 % 60,
             whole % 60);
    return duration;
}
