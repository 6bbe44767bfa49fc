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
/* Any thread may then end the process, and must leave a clean line. */
static atomic_bool has_failed;

void log_set_rank(int rank) { own_rank = rank; }

static bool is_terminal(void) {
    const char *kind = getenv("TERM");
    return isatty(STDERR_FILENO) && kind && !text_equal(kind, "dumb");
}

/* Shows a line until the next replaces it. The cursor goes back to the margin, where any process
 * that shares the terminal can erase it. */
static void log_transient(const char *line) {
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
    AUTO_FREE Text line = {0};
    if (is_terminal()) text_add(&line, ERASE_LINE);
    if (own_rank) text_addf(&line, "[rank %d] ", own_rank);
    text_addf(&line, "%s%s\n", prefix, message);
    fputs(line.items, stderr);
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

/* The progress bar */

enum { BAR_CELLS = 20 };
static const double REDRAW_S = 0.1;

/* One for the process, as the terminal is. */
static struct {
    int step, n_steps;
    double due; /* when the run should end, or 0 */
    const char *activity;
    double activity_start, drawn;
} status;

void status_begin_step(int step, int n_steps, double seconds_left) {
    status.step = step;
    status.n_steps = n_steps;
    status.due = seconds_left > 0 ? clock_seconds() + seconds_left : 0;
}

static void add_bar(Text *line, size_t n_done, size_t n_total) {
    size_t n_full = n_total ? BAR_CELLS * n_done / n_total : 0;
    text_add(line, "[");
    for (size_t cell = 0; cell < BAR_CELLS; cell++) text_add(line, cell < n_full ? "#" : ".");
    text_add(line, "]");
}

void status_show(const char *activity, size_t n_done, size_t n_total) {
    double now = clock_seconds();
    if (activity != status.activity)
        status.activity = activity, status.activity_start = now;
    else if (now - status.drawn < REDRAW_S)
        return;
    status.drawn = now;

    AUTO_FREE Text line = {0};
    if (status.n_steps) {
        add_bar(&line, (size_t)MAX(status.step - 1, 0), (size_t)status.n_steps);
        text_addf(&line, " %d/%d", status.step, status.n_steps);
    } else {
        add_bar(&line, n_done, n_total);
    }
    text_addf(&line, "  %s", activity);
    if (n_total) text_addf(&line, " %zu/%zu", n_done, n_total);
    text_addf(&line, "  %.0f s", now - status.activity_start);
    if (status.due > now) text_addf(&line, "  %s left", clock_format(status.due - now).text);
    log_transient(line.items);
}

void status_clear(void) {
    if (status.activity) log_transient("");
    status.activity = NULL;
}
