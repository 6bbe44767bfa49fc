#include "engine/base/status.h"

#include "engine/base/log.h"
#include "engine/base/text.h"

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

    Text line = {0};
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
    VEC_FREE(&line);
}

void status_clear(void) {
    if (status.activity) log_transient("");
    status.activity = NULL;
}
