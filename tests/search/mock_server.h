/* mock_server.h: an HTTP server on loopback that follows a script, on the test's own loop. */
#ifndef TESTS_SEARCH_MOCK_SERVER_H
#define TESTS_SEARCH_MOCK_SERVER_H
#include <uv.h>

#include "engine/base/text.h"

#define REPLY(status, rest) "HTTP/1.1 " status " X\r\nConnection: close\r\n" rest
#define REPLY_WITH(status, body) REPLY(status, "\r\n" body)
#define SILENCE "silence"
#define RESET "reset"

typedef struct {
    uv_loop_t loop;
    uv_tcp_t listener;
    char *url;
    const char *const *script;
    Strings requests; /* whole, as they came */
    size_t n_connections;
} MockServer;

/* Request i gets the bytes script[i] and a closed connection, or SILENCE, or a RESET. */
void mock_server_start(MockServer *server, const char *const *script);
/* Fails unless the client has left the loop empty. */
void mock_server_stop(MockServer *server);

#endif
