/* The HTTP client, against a server that misbehaves. */
#include "engine/base/http.h"
#include "tests/search/mock_server.h"
#include "tests/search/scratch.h"

typedef struct {
    MockServer server;
    Http *http;
    HttpRequest request;
    int n_replies;
    HttpReply reply; /* its strings are copies */
} Trial;

#define BEGIN(trial, ...) begin(trial, (const char *const[]){__VA_ARGS__})

static void begin(Trial *trial, const char *const *script) {
    *trial = (Trial){0};
    mock_server_start(&trial->server, script);
    expect_ok(http_create(&trial->http, &trial->server.loop, &failure));
    trial->request = (HttpRequest){.url = trial->server.url, .timeout_s = 60, .max_reply_bytes = 5};
}

static void forget_reply(Trial *trial) {
    free((char *)trial->reply.error);
    free((char *)trial->reply.body);
}

static void keep_reply(void *user, const HttpReply *reply) {
    Trial *trial = user;
    forget_reply(trial);
    trial->n_replies++;
    trial->reply = *reply;
    trial->reply.error = reply->error ? alloc_string(reply->error) : NULL;
    trial->reply.body = alloc_string(reply->body);
}

static const HttpReply *ask(Trial *trial) {
    trial->n_replies = 0;
    http_send(trial->http, &trial->request, keep_reply, trial);
    assert_int_equal(trial->n_replies, 0);
    while (!trial->n_replies) uv_run(&trial->server.loop, UV_RUN_ONCE);
    return &trial->reply;
}

static void end(Trial *trial, size_t n_requests) {
    assert_int_equal(trial->server.requests.n, n_requests);
    http_destroy(trial->http);
    mock_server_stop(&trial->server);
    forget_reply(trial);
}

static void headers_and_bodies_travel(void **state) {
    (void)state;
    Trial trial;
    BEGIN(&trial, REPLY_WITH("200", "hello"), REPLY("429", "Retry-After: 7\r\n\r\nwait"));
    assert_string_equal(ask(&trial)->body, "hello");
    assert_null(trial.reply.error);
    expect_text(trial.server.requests.items[0], "GET /retrieve ");

    char *body = text_format("%*s", 2 << 20, "é%s");
    trial.request.body = body;
    trial.request.headers = (const char *[]){"Authorization: Bearer k", NULL};
    assert_int_equal(ask(&trial)->status, 429);
    assert_true(trial.reply.retry_after_s == 7);
    assert_string_equal(trial.reply.body, "wait");
    expect_text(trial.server.requests.items[1], "\r\nAuthorization: Bearer k\r\n");
    assert_true(text_ends_with(trial.server.requests.items[1], body));
    free(body);
    end(&trial, 2);
}

static void passing_faults_are_retried(void **state) {
    (void)state;
    const char *faults[] = {REPLY_WITH("503", "busy"),
                            REPLY_WITH("429", ""),
                            RESET,
                            "",
                            "junk\r\n",
                            REPLY("200", "Content-Length: 5\r\n\r\nhe")};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        Trial trial;
        BEGIN(&trial, faults[i], REPLY_WITH("200", "ok"));
        trial.request.n_retries = 5;
        trial.request.body = "again";
        assert_string_equal(ask(&trial)->body, "ok");
        assert_null(trial.reply.error);
        assert_int_equal(trial.reply.n_tries, 2);
        assert_string_equal(trial.server.requests.items[0], trial.server.requests.items[1]);
        end(&trial, 2);
    }
}

static void note_longest_wait(uv_handle_t *handle, void *user) {
    uint64_t *longest_ms = user;
    if (handle->type == UV_TIMER && uv_is_active(handle))
        *longest_ms = MAX(*longest_ms, uv_timer_get_due_in((uv_timer_t *)handle));
}

static void retry_after_sets_the_wait_up_to_a_minute(void **state) {
    (void)state;
    Trial trial;
    BEGIN(&trial, REPLY("503", "Retry-After: 86400\r\n\r\n"));
    trial.request.n_retries = 1;
    trial.request.timeout_s = 20;
    HttpCall *call = http_send(trial.http, &trial.request, keep_reply, &trial);
    uint64_t longest_ms = 0;
    while (longest_ms <= 30000 && !trial.n_replies) {
        uv_run(&trial.server.loop, UV_RUN_NOWAIT);
        uv_walk(&trial.server.loop, note_longest_wait, &longest_ms);
    }
    assert_in_range(longest_ms, 30000, 60000);
    http_cancel(call);
    end(&trial, 1);
    assert_int_equal(trial.n_replies, 0);
}

static void lasting_faults_are_not(void **state) {
    (void)state;
    Trial trial;
    BEGIN(&trial, REPLY_WITH("404", "no"), REPLY("302", "Location: /other\r\n\r\n"),
          REPLY_WITH("200", "hello!"));
    trial.request.n_retries = 5;
    assert_int_equal(ask(&trial)->status, 404);
    assert_int_equal(ask(&trial)->status, 302);
    expect_text(ask(&trial)->error, "above the limit of 5 bytes");

    trial.request.headers = (const char *[]){"Authorization: secret\r\nOther: 1", NULL};
    assert_string_equal(ask(&trial)->error, "the header Authorization holds a line break");
    trial.request.url += strlen("http://");
    expect_text(ask(&trial)->error, "not a valid http://");
    end(&trial, 3);
}

static void silence_times_out_at_each_try(void **state) {
    (void)state;
    Trial trial;
    BEGIN(&trial, SILENCE, SILENCE);
    trial.request.timeout_s = 0.1;
    trial.request.n_retries = 1;
    expect_text(ask(&trial)->error, " time");
    assert_int_equal(trial.reply.n_tries, 2);
    end(&trial, trial.server.requests.n); /* on a busy machine a try may end before it is sent */
}

static void a_call_can_be_cancelled_at_any_turn_of_the_loop(void **state) {
    (void)state;
    bool has_replied = false;
    for (int n_turns = 0; !has_replied; n_turns++) {
        Trial trial;
        BEGIN(&trial, REPLY_WITH("200", "ok"));
        HttpCall *call = http_send(trial.http, &trial.request, keep_reply, &trial);
        for (int i = 0; i < n_turns && !trial.n_replies; i++)
            uv_run(&trial.server.loop, UV_RUN_ONCE);
        has_replied = trial.n_replies;
        if (!has_replied) http_cancel(call);
        http_destroy(trial.http);
        mock_server_stop(&trial.server);
        forget_reply(&trial);
        assert_int_equal(trial.n_replies, has_replied);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(headers_and_bodies_travel),
        cmocka_unit_test(passing_faults_are_retried),
        cmocka_unit_test(retry_after_sets_the_wait_up_to_a_minute),
        cmocka_unit_test(lasting_faults_are_not),
        cmocka_unit_test(silence_times_out_at_each_try),
        cmocka_unit_test(a_call_can_be_cancelled_at_any_turn_of_the_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
