#include "engine/serve/http_server.h"

#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    MAX_CONNECTIONS = 4096,
    IDLE_LIMIT_S = 120,
    MAX_PASSES = 64, /* of the library, before the model gets its turn */
    BLOCK_BYTES = 16 << 10,
    /* Of a refused body. A client that is still sending would see a reset in place of the answer.
     */
    MAX_DRAINED_BYTES = 64 << 20,
};

struct HttpServer {
    struct MHD_Daemon *daemon;
    HttpHandlers handlers;
    size_t max_body_bytes;
    char *origin;
    int epoll;
    uv_poll_t poll;
    uv_timer_t timer;
    uv_async_t
        wake; /* so that handlers run only while the loop polls, and it never sleeps after one */
    int n_open_handles;
};

/* It is freed once the library and the handler are both done with it. */
struct HttpExchange {
    HttpServer *server;
    struct MHD_Connection *connection; /* NULL once the library is done */
    int socket;
    Text body, output;
    size_t n_received, n_sent;
    int status; /* 0 until something is sent */
    const char *type;
    bool is_handed_over, has_ended, is_suspended, is_queued;
};

/* The loop */

static bool has_work(const HttpServer *server) {
    MHD_UNSIGNED_LONG_LONG wait_ms = 0;
    return (MHD_get_timeout(server->daemon, &wait_ms) == MHD_YES && wait_ms == 0) ||
           poll(&(struct pollfd){.fd = server->epoll, .events = POLLIN}, 1, 0) > 0;
}

static void on_timer(uv_timer_t *timer) { uv_async_send(&((HttpServer *)timer->data)->wake); }

static void serve(HttpServer *server) {
    int n_passes = 0;
    do MHD_run(server->daemon);
    while (++n_passes < MAX_PASSES && has_work(server));
    MHD_UNSIGNED_LONG_LONG wait_ms = 0;
    if (MHD_get_timeout(server->daemon, &wait_ms) == MHD_YES)
        uv_timer_start(&server->timer, on_timer, MAX(wait_ms, 1), 0);
}

static void on_wake(uv_async_t *wake) { serve(wake->data); }

static void on_readable(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    serve(poll->data);
}

/* Responses */

static void free_if_done(HttpExchange *exchange) {
    if (exchange->connection || (exchange->is_handed_over && !exchange->has_ended)) return;
    VEC_FREE(&exchange->body);
    VEC_FREE(&exchange->output);
    free(exchange);
}

static void suspend(HttpExchange *exchange) {
    exchange->is_suspended = true;
    MHD_suspend_connection(exchange->connection);
}

static void resume(HttpExchange *exchange) {
    if (!exchange->is_suspended) return;
    MHD_resume_connection(exchange->connection);
    uv_async_send(&exchange->server->wake);
    exchange->is_suspended = false;
}

static ssize_t read_output(void *user, uint64_t position, char *block, size_t max_bytes) {
    (void)position;
    HttpExchange *exchange = user;
    size_t n_bytes = MIN(max_bytes, exchange->output.n - exchange->n_sent);
    if (n_bytes == 0 && exchange->has_ended) return MHD_CONTENT_READER_END_OF_STREAM;
    if (n_bytes == 0) {
        exchange->output.n = exchange->n_sent = 0;
        suspend(exchange);
        return 0;
    }
    memcpy(block, exchange->output.items + exchange->n_sent, n_bytes);
    exchange->n_sent += n_bytes;
    return (ssize_t)n_bytes;
}

static enum MHD_Result queue_response(HttpExchange *exchange) {
    struct MHD_Response *response =
        exchange->has_ended ? MHD_create_response_from_buffer(
                                  exchange->output.n, exchange->output.items, MHD_RESPMEM_MUST_COPY)
                            : MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES,
                                                                read_output, exchange, NULL);
    if (!response) return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, exchange->type);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
    enum MHD_Result result =
        MHD_queue_response(exchange->connection, (unsigned)exchange->status, response);
    MHD_destroy_response(response);
    exchange->is_queued = true;
    return result;
}

void http_exchange_send(HttpExchange *exchange, int status, const char *type, const char *text) {
    if (!exchange->status) exchange->status = status, exchange->type = type;
    if (!exchange->connection) return;
    text_add(&exchange->output, text);
    resume(exchange);
}

void http_exchange_end(HttpExchange *exchange) {
    exchange->has_ended = true;
    resume(exchange);
    free_if_done(exchange);
}

/* The library does not watch a connection that waits for its response. */
bool http_exchange_is_abandoned(const HttpExchange *exchange) {
    return !exchange->connection ||
           poll(&(struct pollfd){.fd = exchange->socket, .events = POLLRDHUP}, 1, 0) > 0;
}

/* Requests */

const char *http_exchange_header(const HttpExchange *exchange, const char *name) {
    const char *value = MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
    return value ? value : "";
}

static void hand_over(HttpExchange *exchange, const char *path, bool fits) {
    const HttpHandlers *handlers = &exchange->server->handlers;
    exchange->is_handed_over = true;
    text_add(&exchange->body, "");
    handlers->on_body(handlers->user, exchange, path, fits ? &exchange->body : NULL);
    VEC_FREE(&exchange->body);
}

static enum MHD_Result begin_exchange(HttpExchange *exchange, const char *method,
                                      const char *path) {
    const HttpServer *server = exchange->server;
    exchange->socket =
        MHD_get_connection_info(exchange->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
            ->connect_fd;
    server->handlers.on_headers(server->handlers.user, exchange, method, path);
    size_t n_announced =
        strtoull(http_exchange_header(exchange, MHD_HTTP_HEADER_CONTENT_LENGTH), NULL, 10);
    if (!exchange->has_ended && n_announced > server->max_body_bytes)
        hand_over(exchange, path, false);
    bool client_waits = *http_exchange_header(exchange, MHD_HTTP_HEADER_EXPECT);
    return exchange->has_ended && (client_waits || n_announced > MAX_DRAINED_BYTES)
               ? queue_response(exchange)
               : MHD_YES;
}

static enum MHD_Result on_progress(void *user, struct MHD_Connection *connection, const char *path,
                                   const char *method, const char *version, const char *bytes,
                                   size_t *n_bytes, void **state) {
    (void)version;
    HttpServer *server = user;
    HttpExchange *exchange = *state;
    if (!exchange) {
        exchange = *state = NEW(HttpExchange);
        *exchange = (HttpExchange){.server = server, .connection = connection};
        return begin_exchange(exchange, method, path);
    }
    exchange->n_received += *n_bytes;
    bool fits = exchange->n_received <= server->max_body_bytes;
    if (*n_bytes) {
        if (fits && !exchange->has_ended) text_add_bytes(&exchange->body, bytes, *n_bytes);
        *n_bytes = 0;
        return fits || exchange->n_received <= MAX_DRAINED_BYTES ? MHD_YES : MHD_NO;
    }
    if (!exchange->has_ended && !exchange->is_handed_over) hand_over(exchange, path, fits);
    if (exchange->status) return exchange->is_queued ? MHD_YES : queue_response(exchange);
    suspend(exchange);
    return MHD_YES;
}

static void on_completed(void *user, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode code) {
    (void)user, (void)connection, (void)code;
    HttpExchange *exchange = *state;
    if (!exchange) return;
    exchange->connection = *state = NULL;
    exchange->is_suspended = false;
    free_if_done(exchange);
}

/* Listening */

static bool is_loopback(const struct sockaddr *address) {
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static bool bind_socket(int *out, const struct addrinfo *address, Error *err) {
    *out = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (*out >= 0 && setsockopt(*out, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(*out, address->ai_addr, address->ai_addrlen) == 0 &&
        listen(*out, MAX_CONNECTIONS) == 0)
        return true;
    error_write(err, "%s", strerror(errno));
    if (*out >= 0) close(*out);
    return false;
}

static bool open_socket(int *out, const HttpListener *listener, Error *err) {
    AUTO_FREE char *port = text_format("%d", listener->port);
    struct addrinfo *found = NULL;
    int status =
        getaddrinfo(listener->host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (status != 0) return error_set(err, "%s", gai_strerror(status));
    bool ok = listener->must_be_loopback && !is_loopback(found->ai_addr)
                  ? error_set(err, "other machines could reach it, so it needs a key")
                  : bind_socket(out, found, err);
    freeaddrinfo(found);
    return ok;
}

static char *name_origin(int socket) {
    struct sockaddr_storage address = {0};
    socklen_t n_bytes = sizeof address;
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    getsockname(socket, (struct sockaddr *)&address, &n_bytes);
    getnameinfo((struct sockaddr *)&address, n_bytes, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    return text_format(strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s", host, port);
}

/* The usual soft limit is 1,024. */
static void allow_descriptors(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
    limit.rlim_cur = MAX(limit.rlim_cur, MIN(limit.rlim_max, (rlim_t)2 * MAX_CONNECTIONS));
    setrlimit(RLIMIT_NOFILE, &limit);
}

bool http_server_start(HttpServer **out, uv_loop_t *loop, const HttpListener *listener,
                       HttpHandlers handlers, Error *err) {
    *out = NULL;
    int socket = -1;
    if (!open_socket(&socket, listener, err))
        return error_wrap(err, "cannot listen on %s, port %d", listener->host, listener->port);
    allow_descriptors();
    HttpServer *server = NEW(HttpServer);
    server->daemon =
        MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, on_progress,
                         server, MHD_OPTION_LISTEN_SOCKET, socket, MHD_OPTION_NOTIFY_COMPLETED,
                         on_completed, NULL, MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CONNECTIONS,
                         MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_LIMIT_S, MHD_OPTION_END);
    if (!server->daemon) {
        free(server);
        return error_set(err, "libmicrohttpd does not start: %s", strerror(errno));
    }
    server->handlers = handlers;
    server->max_body_bytes = listener->max_body_bytes;
    server->origin = name_origin(socket);
    server->epoll = MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    uv_poll_init(loop, &server->poll, server->epoll);
    uv_timer_init(loop, &server->timer);
    uv_async_init(loop, &server->wake, on_wake);
    server->poll.data = server->timer.data = server->wake.data = server;
    server->n_open_handles = 3;
    uv_poll_start(&server->poll, UV_READABLE, on_readable);
    *out = server;
    return true;
}

const char *http_server_origin(const HttpServer *server) { return server->origin; }

static void on_closed(uv_handle_t *handle) {
    HttpServer *server = handle->data;
    if (--server->n_open_handles > 0) return;
    free(server->origin);
    free(server);
}

void http_server_stop(HttpServer *server) {
    if (!server) return;
    serve(server); /* for the last responses */
    uv_close((uv_handle_t *)&server->poll, on_closed);
    uv_close((uv_handle_t *)&server->timer, on_closed);
    uv_close((uv_handle_t *)&server->wake, on_closed);
    MHD_stop_daemon(server->daemon);
}
