/* The api reflector beside the update. Between `review` and `conclude`, where the update would run,
 * the test's own thread is the server. test_api_reflector.py has the rest. */
#include <arpa/inet.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/skillbank/fixture.h"

enum { N_GROUPS = 3 };

static void set_text(char **setting, char *value) {
    free(*setting);
    *setting = value;
}

/* Gives the fixture an api reflector that sends one request at a time to the returned socket. */
static int listen_for_reflector(Fixture *fixture) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t n_bytes = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, n_bytes), 0);
    assert_int_equal(listen(listener, N_GROUPS), 0);
    assert_int_equal(getsockname(listener, (struct sockaddr *)&address, &n_bytes), 0);

    MethodOptions *options = &fixture->options;
    options->skills.reflector.kind = REFLECTOR_API;
    set_text(&options->skills.reflector.api.url,
             text_format("http://127.0.0.1:%d", ntohs(address.sin_port)));
    set_text(&options->skills.reflector.api.key_env, alloc_string(""));
    options->skills.reflector.api.concurrency = 1;
    options->skills.reflector.api.timeout_s = 86400;
    fixture->memory->destroy(fixture->memory);
    Error err;
    assert_ok(
        method_create(&fixture->memory, options, &fixture->run, &fixture->embedder.client, &err),
        &err);
    return listener;
}

static cJSON *start_review(Fixture *fixture) {
    for (int g = 0; g < N_GROUPS; g++) play_pair(fixture, "task", "hall|up|won", "hall|down|lost");
    cJSON *items = NULL;
    Error err;
    assert_ok(fixture->memory->review(fixture->memory, &items, &fixture->groups, 1, &err), &err);
    return items;
}

static int take_request(int listener) {
    int connection = accept(listener, NULL, NULL);
    Text request = {0};
    while (!request.n || !text_ends_with(request.items, "\"}]}")) {
        char bytes[4096];
        ssize_t n_read = read(connection, bytes, sizeof bytes);
        assert_true(n_read > 0);
        text_add_bytes(&request, bytes, (size_t)n_read);
    }
    assert_contains(request.items,
                    "Task: task\\nFailure:\\n1. hall -> down (reward 0)\\nEnd: lost\\n"
                    "Success:\\n1. hall -> up (reward 0)\\nEnd: won\\n");
    VEC_FREE(&request);
    return connection;
}

static void answer(int connection, int number) {
    dprintf(connection,
            "HTTP/1.0 200 OK\r\n\r\n{\"choices\":[{\"message\":{\"content\":"
            "\"{\\\"task_skill\\\":{\\\"title\\\":\\\"%d\\\",\\\"principle\\\":\\\"up\\\"}}\"}}]}",
            number);
    close(connection);
}

/* Each request but the first is sent only once the reply before it has been read. */
static void requests_go_on_while_the_caller_is_busy(void **state) {
    Fixture *fixture = *state;
    int listener = listen_for_reflector(fixture);
    cJSON *items = start_review(fixture);
    for (int g = 0; g < N_GROUPS; g++) answer(take_request(listener), g);

    Error err;
    assert_ok(fixture->memory->conclude(fixture->memory, &err), &err);
    assert_ok(fixture->memory->apply(fixture->memory, items, 1, &err), &err);
    assert_pool(fixture, "task_skills", "task_001 task_002 task_003");
    cJSON_Delete(items);
    close(listener);
}

static void a_failed_update_cancels_them(void **state) {
    (void)state;
    Fixture *fixture = fixture_create();
    int listener = listen_for_reflector(fixture);
    cJSON *items = start_review(fixture);
    answer(take_request(listener), 0);
    int pending = take_request(listener);

    cJSON_Delete(items);
    fixture_destroy(fixture);
    char byte = 0;
    assert_int_equal(read(pending, &byte, 1), 0);
    close(pending);
    close(listener);
}

int main(void) {
    setenv("no_proxy", "127.0.0.1", 1);
    alarm(300); /* a reflector that waits to be asked would hang the test */
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(requests_go_on_while_the_caller_is_busy),
        cmocka_unit_test(a_failed_update_cancels_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
