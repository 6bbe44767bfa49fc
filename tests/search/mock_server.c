#include "tests/search/mock_server.h"

#include "tests/search/scratch.h"

typedef struct {
    uv_tcp_t tcp;
    MockServer *server;
    Text request;
    char block[4096];
} Connection;

static void on_closed(uv_handle_t *handle) {
    Connection *connection = (Connection *)handle;
    connection->server->n_connections--;
    VEC_FREE(&connection->request);
    free(connection);
}

static void lend_block(uv_handle_t *handle, size_t n_wanted, uv_buf_t *buffer) {
    (void)n_wanted;
    Connection *connection = (Connection *)handle;
    *buffer = uv_buf_init(connection->block, sizeof connection->block);
}

static bool is_whole(const char *request) {
    const char *blank = strstr(request, "\r\n\r\n"), *length = strstr(request, "Content-Length:");
    return blank && (!length || strlen(blank + 4) == strtoul(strchr(length, ':') + 1, NULL, 10));
}

static void on_read(uv_stream_t *stream, ssize_t n_read, const uv_buf_t *buffer) {
    Connection *connection = (Connection *)stream;
    MockServer *server = connection->server;
    if (n_read < 0) {
        uv_close((uv_handle_t *)stream, on_closed);
        return;
    }
    text_add_bytes(&connection->request, buffer->base, (size_t)n_read);
    if (!is_whole(connection->request.items)) return;
    const char *reply = server->script[server->requests.n];
    VEC_PUSH(&server->requests, text_take(&connection->request));
    if (text_equal(reply, RESET)) {
        uv_tcp_close_reset(&connection->tcp, on_closed);
    } else if (!text_equal(reply, SILENCE)) {
        uv_buf_t bytes = uv_buf_init((char *)reply, (unsigned)strlen(reply));
        assert_int_equal(uv_try_write(stream, &bytes, 1), strlen(reply));
        uv_close((uv_handle_t *)stream, on_closed);
    }
}

static void on_connection(uv_stream_t *listener, int status) {
    assert_int_equal(status, 0);
    Connection *connection = NEW(Connection);
    connection->server = listener->data;
    connection->server->n_connections++;
    uv_tcp_init(listener->loop, &connection->tcp);
    assert_int_equal(uv_accept(listener, (uv_stream_t *)&connection->tcp), 0);
    uv_read_start((uv_stream_t *)&connection->tcp, lend_block, on_read);
}

void mock_server_start(MockServer *server, const char *const *script) {
    setenv("no_proxy", "*", 1);
    *server = (MockServer){.listener.data = server, .script = script};
    struct sockaddr_in address;
    int n_bytes = sizeof address;
    uv_ip4_addr("127.0.0.1", 0, &address);
    assert_int_equal(uv_loop_init(&server->loop), 0);
    uv_tcp_init(&server->loop, &server->listener);
    assert_int_equal(uv_tcp_bind(&server->listener, (struct sockaddr *)&address, 0), 0);
    assert_int_equal(uv_listen((uv_stream_t *)&server->listener, 16, on_connection), 0);
    uv_tcp_getsockname(&server->listener, (struct sockaddr *)&address, &n_bytes);
    server->url = text_format("http://127.0.0.1:%d/retrieve", ntohs(address.sin_port));
}

static void count_handle(uv_handle_t *handle, void *n_others) {
    *(int *)n_others += handle->type != UV_TCP;
}

void mock_server_stop(MockServer *server) {
    int n_others = 0;
    uv_walk(&server->loop, count_handle, &n_others);
    assert_int_equal(n_others, 0);
    assert_int_equal(server->loop.active_reqs.count, 0);
    uv_close((uv_handle_t *)&server->listener, NULL);
    do {
        uv_run(&server->loop, UV_RUN_ONCE);
    } while (server->n_connections);
    assert_int_equal(uv_loop_close(&server->loop), 0);
    strings_free(&server->requests);
    free(server->url);
}
