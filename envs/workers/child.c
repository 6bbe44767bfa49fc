#include "envs/workers/child.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "engine/base/files.h"
#include "engine/base/log.h"

enum { READ_BYTES = 64 << 10, STDERR_TAIL_BYTES = 1000, TICKS_PER_LIMIT = 8 };

/* The pipes, by the descriptor that the child has for each. */
enum { INPUT, OUTPUT, ERRORS, LIFELINE, N_PIPES };

typedef struct {
    int ours, theirs;
} PipeEnds;

struct Child {
    ChildEvents events;
    uv_process_t process;
    uv_pipe_t streams[LIFELINE];
    uv_timer_t timer;
    int n_open_handles;
    PipeEnds pipes[N_PIPES];

    Text line, stderr_line; /* unfinished */
    Text stderr_tail;       /* at most STDERR_TAIL_BYTES */
    char kill_cause[256];

    const char *limit_key;
    double limit_s, counted_s, last_tick_s;
    bool had_traffic; /* since the last tick */
    char block[READ_BYTES];
};

typedef struct {
    uv_write_t request;
    char *bytes;
} Write;

bool child_is_killed(const Child *child) { return child->kill_cause[0] != '\0'; }

void child_kill(Child *child, const char *format, ...) {
    if (child_is_killed(child)) return;
    va_list args;
    va_start(args, format);
    vsnprintf(child->kill_cause, sizeof child->kill_cause, format, args);
    va_end(args);
    uv_kill(-child->process.pid, SIGKILL);
}

/* Reading */

static void take_lines(Child *child, Text *line, ChildLineCallback *on_line, const char *bytes,
                       size_t n_bytes) {
    const char *end = bytes + n_bytes;
    while (bytes < end && !child_is_killed(child)) {
        const char *newline = memchr(bytes, '\n', (size_t)(end - bytes));
        text_add_bytes(line, bytes, (size_t)((newline ? newline : end) - bytes));
        if (line->n > CHILD_MAX_LINE_BYTES) {
            child_kill(child, "printed a line above the limit of %d bytes", CHILD_MAX_LINE_BYTES);
        } else if (newline) {
            on_line(child->events.user, line->items, line->n);
            line->n = 0;
        }
        bytes = newline ? newline + 1 : end;
    }
}

static void take_errors(Child *child, const char *bytes, size_t n_bytes) {
    if (child->events.on_stderr_line)
        take_lines(child, &child->stderr_line, child->events.on_stderr_line, bytes, n_bytes);
    Text *tail = &child->stderr_tail;
    text_add_bytes(tail, bytes, n_bytes);
    if (tail->n <= STDERR_TAIL_BYTES) return;
    memmove(tail->items, tail->items + tail->n - STDERR_TAIL_BYTES, STDERR_TAIL_BYTES + 1);
    tail->n = STDERR_TAIL_BYTES;
}

static void lend_block(uv_handle_t *handle, size_t suggested_bytes, uv_buf_t *buffer) {
    (void)suggested_bytes;
    Child *child = handle->data;
    *buffer = uv_buf_init(child->block, sizeof child->block);
}

/* The end of a stream needs no action: the child either exits or runs out of time. */
static void on_read(uv_stream_t *stream, ssize_t n_bytes, const uv_buf_t *buffer) {
    Child *child = stream->data;
    if (n_bytes < 0) uv_read_stop(stream);
    if (n_bytes <= 0) return;
    child->had_traffic = true;
    if (stream == (uv_stream_t *)&child->streams[OUTPUT])
        take_lines(child, &child->line, child->events.on_line, buffer->base, (size_t)n_bytes);
    else
        take_errors(child, buffer->base, (size_t)n_bytes);
}

/* Takes what a dead child left in a pipe: no more than the pipe holds, in case a process that
 * left the group goes on writing. */
static void drain(Child *child, int which) {
    uv_buf_t buffer = uv_buf_init(child->block, sizeof child->block);
    for (ssize_t n_left = fcntl(child->pipes[which].ours, F_GETPIPE_SZ); n_left > 0;) {
        ssize_t n_bytes = read(child->pipes[which].ours, buffer.base, buffer.len);
        if (n_bytes <= 0) break;
        on_read((uv_stream_t *)&child->streams[which], n_bytes, &buffer);
        n_left -= n_bytes;
    }
}

/* Writing */

static void on_written(uv_write_t *request, int status) {
    (void)status;
    AUTO_FREE Write *write = (Write *)request;
    Child *child = request->handle->data;
    child->had_traffic = true;
    free(write->bytes);
}

void child_send(Child *child, const char *line) {
    Write *write = NEW(Write);
    write->bytes = text_format("%s\n", line);
    uv_buf_t buffer = uv_buf_init(write->bytes, (unsigned)strlen(write->bytes));
    uv_stream_t *input = (uv_stream_t *)&child->streams[INPUT];
    int status = uv_write(&write->request, input, &buffer, 1, on_written);
    if (status == 0) return;
    child_kill(child, "cannot be written to: %s", uv_strerror(status));
    free(write->bytes);
    free(write);
}

/* The time limit */

static bool has_unread_bytes(const Child *child, int which) {
    struct pollfd pipe = {.fd = child->pipes[which].ours, .events = POLLIN};
    return poll(&pipe, 1, 0) > 0 && (pipe.revents & POLLIN);
}

/* A late tick means that the loop was blocked. If the pipes were in use meanwhile, the child may
 * have finished long ago, or been held up by a full one, so that stretch is not its fault. */
static void on_tick(uv_timer_t *timer) {
    Child *child = timer->data;
    double now_s = clock_seconds(), stretch_s = now_s - child->last_tick_s;
    bool is_late = stretch_s > 2e-3 * (double)uv_timer_get_repeat(timer);
    bool output_waits = has_unread_bytes(child, OUTPUT);
    bool pipes_in_use = child->had_traffic || output_waits || has_unread_bytes(child, ERRORS) ||
                        child->streams[INPUT].write_queue_size > 0;
    if (!is_late || !pipes_in_use) child->counted_s += stretch_s;
    child->last_tick_s = now_s;
    child->had_traffic = false;
    if (child->counted_s >= child->limit_s && !output_waits)
        child_kill(child, "gave no reply within %g s (%s)", child->limit_s, child->limit_key);
}

void child_set_time_limit(Child *child, double seconds, const char *key) {
    child->limit_key = key;
    child->limit_s = seconds;
    child->counted_s = 0;
    child->last_tick_s = clock_seconds();
    uv_timer_stop(&child->timer);
    if (seconds == 0) return;
    uint64_t tick_ms = (uint64_t)ceil(seconds * 1e3 / TICKS_PER_LIMIT);
    uv_update_time(child->timer.loop);
    uv_timer_start(&child->timer, on_tick, tick_ms, tick_ms);
}

/* Starting and ending */

static void close_descriptor(int *descriptor) {
    if (*descriptor >= 0) close(*descriptor);
    *descriptor = -1;
}

static void close_pipes(Child *child) {
    for (int i = 0; i < N_PIPES; i++) {
        close_descriptor(&child->pipes[i].ours);
        close_descriptor(&child->pipes[i].theirs);
    }
}

static void on_closed(uv_handle_t *handle) {
    Child *child = handle->data;
    if (--child->n_open_handles > 0) return;
    VEC_FREE(&child->line);
    VEC_FREE(&child->stderr_line);
    VEC_FREE(&child->stderr_tail);
    free(child);
}

static void close_stream(Child *child, int which) {
    if (child->pipes[which].ours < 0) return;
    child->pipes[which].ours = -1; /* the handle owns it */
    uv_close((uv_handle_t *)&child->streams[which], on_closed);
}

void child_hang_up(Child *child) { close_stream(child, INPUT); }

static char *describe_end(Child *child, int64_t status, int signal_number) {
    AUTO_FREE Text cause = {0};
    if (child_is_killed(child))
        text_add(&cause, child->kill_cause);
    else if (signal_number)
        text_addf(&cause, "died of signal %d (%s)", signal_number, strsignal(signal_number));
    else
        text_addf(&cause, "exited with status %d", (int)status);

    Text *tail = &child->stderr_tail;
    while (tail->n && tail->items[tail->n - 1] == '\n') tail->n--;
    if (tail->n) text_add(&cause, "; its stderr ends:\n");
    text_add_bytes(&cause, tail->items, tail->n);
    return text_repair(cause.items, cause.n);
}

static void on_process_exit(uv_process_t *process, int64_t status, int signal_number) {
    Child *child = process->data;
    uv_kill(-process->pid, SIGKILL);
    drain(child, OUTPUT);
    drain(child, ERRORS);
    AUTO_FREE char *cause = describe_end(child, status, signal_number);
    child->events.on_end(child->events.user, cause);

    for (int i = INPUT; i <= ERRORS; i++) close_stream(child, i);
    close_pipes(child);
    uv_close((uv_handle_t *)&child->timer, on_closed);
    uv_close((uv_handle_t *)process, on_closed);
}

static bool make_pipes(Child *child, Error *err) {
    for (int i = 0; i < N_PIPES; i++) child->pipes[i] = (PipeEnds){-1, -1};
    for (int i = 0; i < N_PIPES; i++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) != 0)
            return error_set(err, "cannot make a pipe: %s", strerror(errno));
        bool child_reads = i == INPUT || i == LIFELINE;
        child->pipes[i] = (PipeEnds){.ours = ends[child_reads], .theirs = ends[!child_reads]};
    }
    return true;
}

static char **end_with_null(const Strings *strings) {
    char **list = NEW_ARRAY(char *, strings->n + 1);
    for (size_t i = 0; i < strings->n; i++) list[i] = strings->items[i];
    return list;
}

static bool spawn(Child *child, uv_loop_t *loop, const Strings *command, const Strings *variables,
                  const char *workdir, Error *err) {
    char **arguments = end_with_null(command);
    uv_stdio_container_t stdio[N_PIPES];
    for (int i = 0; i < N_PIPES; i++)
        stdio[i] = (uv_stdio_container_t){UV_INHERIT_FD, {.fd = child->pipes[i].theirs}};
    /* Detached, so that Ctrl-C reaches only this program, which saves before it ends. */
    uv_process_options_t options = {.exit_cb = on_process_exit,
                                    .file = arguments[0],
                                    .args = arguments,
                                    .env = end_with_null(variables),
                                    .cwd = workdir,
                                    .flags = UV_PROCESS_DETACHED,
                                    .stdio_count = N_PIPES,
                                    .stdio = stdio};
    int status = uv_spawn(loop, &child->process, &options);
    free((void *)arguments);
    free((void *)options.env);
    child->process.data = child;
    child->n_open_handles = 1;
    if (status == 0) return true;
    if (workdir && !path_is_folder(workdir))
        return error_set(err, "env.workdir, %s, is not a folder", workdir);
    return error_set(err, "cannot run %s: %s", command->items[0], uv_strerror(status));
}

/* Nothing is ever written to the lifeline. When our end closes, even by SIGKILL, the child's end
 * becomes readable, and the kernel announces that to its group with the signal chosen here. */
static void arm_lifeline(const Child *child) {
    int theirs = child->pipes[LIFELINE].theirs;
    fcntl(theirs, F_SETOWN, -child->process.pid);
    fcntl(theirs, F_SETSIG, SIGKILL);
    fcntl(theirs, F_SETFL, O_ASYNC);
}

static void open_handles(Child *child, uv_loop_t *loop) {
    uv_timer_init(loop, &child->timer);
    child->timer.data = child;
    child->n_open_handles++;
    for (int i = INPUT; i <= ERRORS; i++) {
        uv_pipe_t *stream = &child->streams[i];
        uv_pipe_init(loop, stream, 0);
        stream->data = child;
        child->n_open_handles++;
        uv_pipe_open(stream, child->pipes[i].ours);
        if (i != INPUT) uv_read_start((uv_stream_t *)stream, lend_block, on_read);
    }
}

bool child_start(Child **out, uv_loop_t *loop, const Strings *command, const Strings *variables,
                 const char *workdir, ChildEvents events, Error *err) {
    *out = NULL;
    Child *child = NEW(Child);
    child->events = events;
    if (!make_pipes(child, err)) {
        close_pipes(child);
        free(child);
        return false;
    }
    if (!spawn(child, loop, command, variables, workdir, err)) {
        close_pipes(child);
        uv_close((uv_handle_t *)&child->process, on_closed);
        return false;
    }
    arm_lifeline(child);
    open_handles(child, loop);
    /* The reading end of its stdin stays open here too: a pipe with a reader raises no SIGPIPE. */
    for (int i = OUTPUT; i < N_PIPES; i++) close_descriptor(&child->pipes[i].theirs);
    *out = child;
    return true;
}
