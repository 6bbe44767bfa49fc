/* mock_worker.c: a worker that misbehaves on request. A step's action names the fault, as does the
 * program's argument for the handshake. Observations start with its process id. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "engine/base/json.h"

enum { BULK_BYTES = 1 << 20, SLOW_US = 150000 };

static void hang(void) {
    for (;;) pause();
}

static void print_bulk(FILE *to) {
    for (int i = 0; i < BULK_BYTES; i++) putc('x', to);
    fflush(to);
}

/* Faults that happen before any reply. */
static void misbehave(const char *fault) {
    if (text_equal(fault, "hang")) hang();
    if (text_equal(fault, "slow")) usleep(SLOW_US);
    if (text_equal(fault, "junk")) puts("Loading the kitchen...");
    if (text_equal(fault, "json junk")) puts("{\"progress\": 0.5}");
    if (text_equal(fault, "binary junk")) puts("\xff\xfe");
    if (text_equal(fault, "noise")) print_bulk(stderr);
    if (text_equal(fault, "signal")) raise(SIGTERM);
    if (text_equal(fault, "close stdin")) close(STDIN_FILENO), hang();
    if (text_equal(fault, "close stdout")) close(STDOUT_FILENO), hang();
    if (text_equal(fault, "fork") && fork() == 0) hang();
    if (text_equal(fault, "exit")) {
        print_bulk(stderr);
        fputs("\nlast words\n", stderr);
        exit(3);
    }
    while (text_equal(fault, "flood")) print_bulk(stdout);
    while (text_equal(fault, "chatter")) fputs("still here\n", stderr), usleep(1000);
}

static void answer_hello(const cJSON *request, const char *mode) {
    const char *data = json_string(json_get(request, "settings"), "data", "");
    printf("\"protocol\": %d", text_equal(mode, "future") ? 2 : 1);
    if (!text_equal(mode, "mute")) printf(", \"instructions\": \"Play in %s.\"", data);
    if (text_equal(mode, "refuse")) printf(", \"error\": \"no licence\"");
    if (text_equal(mode, "share")) printf(", \"shares_tasks\": true");
    if (text_equal(mode, "syntax"))
        printf(", \"action_open\": \"[\", \"action_close\": \"]\", \"stops\": [\"END\"]");
}

static void answer_tasks(const cJSON *request, const char *mode) {
    bool is_train = text_equal(json_string(request, "split", ""), "train");
    if (text_equal(mode, "bad lists"))
        printf("\"tasks\": [%s]", is_train ? "\"a\", \"a\"" : "");
    else
        printf("\"tasks\": [%s]", is_train ? "\"a\", \"b\"" : "\"c\"");
}

static void answer_reset(const cJSON *request) {
    const char *id = json_string(request, "task_id", "");
    if (text_equal(id, "unknown"))
        printf("\"error\": \"no such task\", \"unknown_task\": true");
    else
        printf("\"task\": \"%s %.0f\", \"observation\": \"%d\", \"actions\": [\"win\", \"wait\"]",
               id, json_number(request, "seed", -1), getpid());
}

/* An action that starts with a quote is pasted in as the reply's members. */
static void answer_step(const cJSON *request) {
    const char *action = json_string(request, "action", "");
    if (action[0] == '"')
        fputs(action, stdout);
    else
        printf("\"observation\": \"%d %s\"", getpid(), action);
    if (text_equal(action, "win")) printf(", \"reward\": 2.5, \"done\": true, \"success\": true");
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t n_bytes; (n_bytes = getline(&line, &capacity, stdin)) > 0;) {
        cJSON *request = NULL;
        Error err;
        if (!json_parse(&request, line, (size_t)n_bytes, &err)) abort();
        const char *op = json_string(request, "op", "");
        const char *action = json_string(request, "action", "");
        misbehave(text_equal(op, "hello") ? mode : action);
        putchar('{');
        if (text_equal(op, "hello")) answer_hello(request, mode);
        if (text_equal(op, "tasks")) answer_tasks(request, mode);
        if (text_equal(op, "reset")) answer_reset(request);
        if (text_equal(op, "step")) answer_step(request);
        printf("%s\"id\": %.0f}\n", text_equal(op, "release") ? "" : ", ",
               json_number(request, "id", -1));
        fflush(stdout);
        if (text_equal(action, "reply and exit")) exit(4);
        cJSON_Delete(request);
    }
    free(line);
    if (text_equal(mode, "linger")) hang();
    return 0;
}
