/* Many search episodes at once: who gets which reply, and what is left when they are released. */
#include <errno.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/search/mock_server.h"
#include "tests/search/scratch.h"

#include "envs/envs.h"

enum { N_CLIENTS = 12 };

typedef struct {
    EnvEpisode *episode;
    char *heard; /* the last reply, or NULL while one is due */
    bool is_fault;
} Client;

typedef struct {
    MockServer server;
    EnvOptions options;
    Env *env;
    Client clients[N_CLIENTS];
} Trial;

static bool has_no_locks;

/* Stands in for the C library's, to play a file system without locks. */
int flock(int fd, int operation) {
    if (!has_no_locks) return (int)syscall(SYS_flock, fd, operation);
    errno = ENOSYS;
    return -1;
}

static void save(const char *folder, const char *name, const char *text) {
    char *path = path_join(folder, name);
    expect_ok(file_write(path, text, strlen(text), &failure));
    free(path);
}

static void set(Trial *trial, const char *key, const char *value) {
    char *assignment = text_format("%s=%s", key, value);
    expect_ok(config_override(CONFIG_OF(ENV_ROWS, &trial->options), assignment, &failure));
    free(assignment);
}

/* Passage i holds the word wordI. With a script, the mock server is asked instead. */
static void begin(Trial *trial, const char *folder, const char *const *script) {
    *trial = (Trial){0};
    Text corpus = {0};
    for (int i = 0; i < 3000; i++) text_addf(&corpus, "{\"contents\": \"T\\nall word%d\"}\n", i);
    expect_ok(folder_make(folder, &failure));
    save(folder, "corpus.jsonl", corpus.items);
    VEC_FREE(&corpus);
    save(folder, "quiz_dev.jsonl", "{\"id\": 7, \"question\": \"Q\", \"golden_answers\": [\"x\"]}");

    mock_server_start(&trial->server, script);
    config_init(CONFIG_OF(ENV_ROWS, &trial->options));
    set(trial, "env.name", "search");
    set(trial, "env.data", folder);
    set(trial, "search.index", folder);
    set(trial, "search.retries", "0");
    if (script) set(trial, "search.url", trial->server.url);
    expect_ok(env_create(&trial->env, &trial->options, &(RunInfo){.max_turns = 50},
                         &trial->server.loop, &failure));
}

static void hear(void *user, const EnvReply *reply) {
    Client *client = user;
    assert_null(client->heard);
    client->heard = alloc_string(reply->error  ? reply->error
                                 : reply->task ? reply->kind
                                               : reply->observation);
    client->is_fault = reply->is_fault;
}

static void search_for(Trial *trial, int index, const char *query) {
    Client *client = &trial->clients[index];
    client->episode = trial->env->reset(trial->env, "quiz_dev:7", 0, hear, client);
    assert_string_equal(client->heard, "quiz");
    free(client->heard);
    client->heard = NULL;
    char *action = text_format("<search>%s</search>", query);
    trial->env->step(trial->env, client->episode, action);
    free(action);
    assert_null(client->heard);
}

static const char *wait_for(Trial *trial, int index) {
    while (!trial->clients[index].heard) uv_run(&trial->server.loop, UV_RUN_ONCE);
    return trial->clients[index].heard;
}

/* A reply to this client now fails the test. */
static void release(Trial *trial, int index) {
    Client *client = &trial->clients[index];
    if (client->episode) trial->env->release(trial->env, client->episode);
    client->episode = NULL;
    if (!client->heard) client->heard = alloc_string("released");
}

static void end(Trial *trial) {
    for (int i = 0; i < N_CLIENTS; i++) release(trial, i);
    trial->env->destroy(trial->env);
    mock_server_stop(&trial->server);
    for (int i = 0; i < N_CLIENTS; i++) free(trial->clients[i].heard);
    config_free(CONFIG_OF(ENV_ROWS, &trial->options));
}

static void each_episode_gets_its_own_passages_whoever_leaves(void **state) {
    Trial trial;
    begin(&trial, *state, NULL);
    char word[16], expected[80];
    for (int i = 0; i < N_CLIENTS; i++) {
        snprintf(word, sizeof word, "word%d", i);
        search_for(&trial, i, word);
    }
    for (int i = 1; i < N_CLIENTS; i += 2) release(&trial, i);
    for (int i = 0; i < N_CLIENTS; i += 2) {
        snprintf(expected, sizeof expected, "<information>Doc 1(Title: T) all word%d</information>",
                 i);
        assert_string_equal(wait_for(&trial, i), expected);
    }
    end(&trial);
}

static void searches_under_way_leave_nothing_behind(void **state) {
    const char *const silent[N_CLIENTS] = {SILENCE};
    for (int is_remote = 0; is_remote < 2; is_remote++) {
        Trial trial;
        begin(&trial, *state, is_remote ? silent : NULL);
        for (int i = 0; i < N_CLIENTS; i++) search_for(&trial, i, "all");
        while (is_remote && !trial.server.requests.n) uv_run(&trial.server.loop, UV_RUN_ONCE);
        end(&trial);
    }
}

static void a_search_past_the_time_out_is_a_fault(void **state) {
    Trial trial;
    begin(&trial, *state, NULL);
    trial.options.timeout_s = -1;
    search_for(&trial, 0, "all");
    expect_text(wait_for(&trial, 0), "longer than env.timeout_s");
    assert_true(trial.clients[0].is_fault);
    trial.options.timeout_s = 100;
    search_for(&trial, 1, "all");
    expect_text(wait_for(&trial, 1), "Doc 3(Title: T) all word2<");
    end(&trial);
}

static void a_file_system_without_locks_will_do(void **state) {
    Trial trial;
    has_no_locks = true;
    begin(&trial, *state, NULL);
    has_no_locks = false;
    search_for(&trial, 0, "word5");
    expect_text(wait_for(&trial, 0), "word5");
    end(&trial);
}

#define HIT(text) "[{\"document\": {\"contents\": \"" text "\"}}]"

static void queries_that_gather_share_a_request(void **state) {
    const char *const script[] = {
        REPLY_WITH("500", "Out of memory"),
        REPLY_WITH("200", "{\"result\": [" HIT("B") ", " HIT("D") ", " HIT("E") "]}")};
    Trial trial;
    begin(&trial, *state, script);
    for (int i = 0; i < 5; i++) search_for(&trial, i, (char[]){(char)('a' + i), '\0'});
    release(&trial, 2);
    expect_text(wait_for(&trial, 0), "status 500");
    assert_true(trial.clients[0].is_fault);
    release(&trial, 3);
    expect_text(wait_for(&trial, 1), "Title: B");
    expect_text(wait_for(&trial, 4), "Title: E");
    expect_text(trial.server.requests.items[1], "[\"b\",\"d\",\"e\"]");
    end(&trial);
}

static void a_request_that_nobody_waits_for_holds_up_no_other(void **state) {
    const char *const script[] = {SILENCE, REPLY_WITH("200", "{\"result\": [" HIT("B") "]}")};
    Trial trial;
    begin(&trial, *state, script);
    trial.options.timeout_s = 86400;
    search_for(&trial, 0, "a");
    search_for(&trial, 1, "b");
    while (!trial.server.requests.n) uv_run(&trial.server.loop, UV_RUN_ONCE);
    release(&trial, 0);
    expect_text(wait_for(&trial, 1), "Title: B");
    end(&trial);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(each_episode_gets_its_own_passages_whoever_leaves),
        SCRATCH_TEST(searches_under_way_leave_nothing_behind),
        SCRATCH_TEST(a_search_past_the_time_out_is_a_fault),
        SCRATCH_TEST(a_file_system_without_locks_will_do),
        SCRATCH_TEST(queries_that_gather_share_a_request),
        SCRATCH_TEST(a_request_that_nobody_waits_for_holds_up_no_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
