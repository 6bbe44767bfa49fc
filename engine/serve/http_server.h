/* http_server.h: libmicrohttpd on the event loop. A request may be answered long after it came, and
 * in pieces. Nothing here ever waits for a client. */
#ifndef SERVE_HTTP_SERVER_H
#define SERVE_HTTP_SERVER_H
#include <uv.h>

#include "engine/base/text.h"

enum {
    HTTP_OK = 200,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_BAD_METHOD = 405,
    HTTP_TOO_LARGE = 413,
    HTTP_FAILED = 500,
    HTTP_UNAVAILABLE = 503,
};

typedef struct HttpServer HttpServer;
/* A request and its response. */
typedef struct HttpExchange HttpExchange;

/* They run from the loop. */
typedef struct {
    /* Once the headers are in. It may end the exchange, and then the body is not kept. */
    void (*on_headers)(void *user, HttpExchange *exchange, const char *method, const char *path);
    /* `body` is NULL if it was too large. The handler must end the exchange, now or later. */
    void (*on_body)(void *user, HttpExchange *exchange, const char *path, const Text *body);
    void *user;
} HttpHandlers;

typedef struct {
    const char *host;
    int port; /* 0 picks one */
    bool must_be_loopback;
    size_t max_body_bytes;
} HttpListener;

bool http_server_start(HttpServer **out, uv_loop_t *loop, const HttpListener *listener,
                       HttpHandlers handlers, Error *err);
/* As http://127.0.0.1:8000. Borrowed. */
const char *http_server_origin(const HttpServer *server);
/* After every exchange has ended. Accepts NULL. The loop must then run once more. */
void http_server_stop(HttpServer *server);

/* Only from a handler. Empty if there is no such header. */
const char *http_exchange_header(const HttpExchange *exchange, const char *name);
bool http_exchange_is_abandoned(const HttpExchange *exchange);

/* The first call decides the status and the type, which must be a literal. */
void http_exchange_send(HttpExchange *exchange, int status, const char *type, const char *text);
/* The handler may not use the exchange afterwards. */
void http_exchange_end(HttpExchange *exchange);

#endif
