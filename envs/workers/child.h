/* child.h: a child process that exchanges lines of text over pipes, on the event loop.
 * It runs in its own process group, which dies with it, and with this program. */
#ifndef ENVS_WORKERS_CHILD_H
#define ENVS_WORKERS_CHILD_H
#include <uv.h>

#include "engine/base/text.h"

enum { CHILD_MAX_LINE_BYTES = 16 << 20 };

typedef struct Child Child;

/* The line has no newline. */
typedef void ChildLineCallback(void *user, const char *line, size_t n_bytes);

/* They run only while the loop polls, so UV_RUN_ONCE never goes to sleep after one. */
typedef struct {
    ChildLineCallback *on_line;
    ChildLineCallback *on_stderr_line; /* may be NULL */
    /* The last call; the child then frees itself. `cause` ends with the tail of its stderr. */
    void (*on_end)(void *user, const char *cause);
    void *user;
} ChildEvents;

/* `command` is a program, looked up in PATH, and its arguments. `variables` is its whole
 * environment, as NAME=value; `workdir` may be NULL. After a failure, as after on_end, the loop
 * must run once more to close handles. */
bool child_start(Child **out, uv_loop_t *loop, const Strings *command, const Strings *variables,
                 const char *workdir, ChildEvents events, Error *err);

/* Queues `line` and a newline for the child's stdin. Never blocks or raises SIGPIPE. */
void child_send(Child *child, const char *line);

/* Kills the child unless this is called again within `seconds`; 0 lifts the limit. Time in which
 * it may have been waiting for a blocked loop is not counted. The cause will name `key`, the
 * limit's setting, which is borrowed. */
void child_set_time_limit(Child *child, double seconds, const char *key);

/* No line is reported afterwards, and on_end gives this cause. Only the first call counts. */
PRINTF_LIKE(2) void child_kill(Child *child, const char *format, ...);
bool child_is_killed(const Child *child);

/* Closes its stdin, which asks it to exit. Nothing may be sent afterwards. */
void child_hang_up(Child *child);

#endif
