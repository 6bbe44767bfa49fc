#include "engine/base/http.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <math.h>
#include <strings.h>

#include "engine/base/files.h"
#include "engine/base/heartbeat.h"

static const double FIRST_WAIT_S = 0.25, MAX_WAIT_S = 60;

enum { TICKS_PER_TIMEOUT = 20 };

struct Http {
    uv_loop_t *loop;
    CURLM *multi;
    uv_timer_t timer; /* libcurl's */
    size_t n_handles; /* on the loop, those that are closing included */
    size_t n_served;  /* tries that ended in status 2xx */
};

typedef struct {
    uv_poll_t poll;
    Http *http;
    curl_socket_t socket;
} SocketPoll;

struct HttpCall {
    uv_timer_t timer; /* for a try's ticks, or the wait for the next; closing it ends the call */
    Http *http;
    CURL *easy;
    struct curl_slist *headers;
    size_t max_reply_bytes;
    int n_retries, n_failures;
    size_t n_served; /* the Http's count at this call's last failure */
    HttpWaitRule *choose_wait;
    double retry_after_s, retry_after_ms; /* this try's headers, where they are numbers */
    double timeout_s;
    int n_ticks;            /* in this try */
    HttpCallback *callback; /* NULL once cancelled */
    void *user;

    HttpReply reply;
    Text body;
    Error error;
    char curl_error[CURL_ERROR_SIZE];
};

/* The loop's clock stands still while the model runs. */
static void start_timer(uv_timer_t *timer, uv_timer_cb callback, uint64_t wait_ms) {
    uv_update_time(timer->loop);
    uv_timer_start(timer, callback, wait_ms, 0);
}

static void lend_body(HttpCall *call) {
    call->reply.body = call->body.n ? call->body.items : "";
    call->reply.n_bytes = call->body.n;
}

/* Replies go out from here, at the end of a turn of the loop. After one from a timer, UV_RUN_ONCE
 * would go on to block. */
static void on_call_closed(uv_handle_t *handle) {
    AUTO_FREE HttpCall *call = handle->data;
    lend_body(call);
    if (call->callback) call->callback(call->user, &call->reply);
    call->http->n_handles--;
    curl_easy_cleanup(call->easy);
    curl_slist_free_all(call->headers);
    VEC_FREE(&call->body);
}

static void end_call(HttpCall *call) { uv_close((uv_handle_t *)&call->timer, on_call_closed); }

static void end_try(HttpCall *call, CURLcode result);

/* A try's time is counted in ticks, so a stretch in which the model blocks the loop is just one. */
static void on_tick(uv_timer_t *timer) {
    HttpCall *call = timer->data;
    heartbeat();
    if (call->n_ticks++ < TICKS_PER_TIMEOUT) {
        start_timer(timer, on_tick, (uint64_t)ceil(1000 * call->timeout_s / TICKS_PER_TIMEOUT));
        return;
    }
    snprintf(call->curl_error, sizeof call->curl_error, "the request timed out after %g s",
             call->timeout_s);
    end_try(call, CURLE_OPERATION_TIMEDOUT);
}

static void start_try(uv_timer_t *timer) {
    HttpCall *call = timer->data;
    call->reply = (HttpReply){.n_tries = call->reply.n_tries + 1};
    call->body.n = 0;
    call->retry_after_s = call->retry_after_ms = 0;
    call->curl_error[0] = '\0';
    CURLMcode code = curl_multi_add_handle(call->http->multi, call->easy);
    call->n_ticks = 0;
    if (code == CURLM_OK) {
        on_tick(timer);
        return;
    }
    call->reply.error = curl_multi_strerror(code);
    end_call(call);
}

/* Seconds until the next try, or negative if there is to be none. */
static double choose_wait(HttpCall *call) {
    const HttpReply *reply = &call->reply;
    if (!reply->error && reply->status != 408 && reply->status != 429 && reply->status < 500)
        return -1;
    if (reply->status == 429 && call->n_served != call->http->n_served) call->n_failures = 0;
    call->n_served = call->http->n_served;
    if (++call->n_failures > call->n_retries) return -1;
    double backoff_s = fmin(ldexp(FIRST_WAIT_S, call->n_failures - 1), MAX_WAIT_S);
    if (call->choose_wait) return call->choose_wait(reply, backoff_s);
    return fmin(fmax(backoff_s, reply->retry_after_s), MAX_WAIT_S);
}

static void end_try(HttpCall *call, CURLcode result) {
    long status = 0, n_sent_bytes = 0;
    curl_off_t retry_after_s = 0;
    curl_easy_getinfo(call->easy, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(call->easy, CURLINFO_REQUEST_SIZE, &n_sent_bytes);
    curl_easy_getinfo(call->easy, CURLINFO_RETRY_AFTER, &retry_after_s);
    curl_multi_remove_handle(call->http->multi, call->easy);

    HttpReply *reply = &call->reply;
    reply->was_sent = n_sent_bytes > 0;
    reply->status = (int)status;
    /* libcurl reads a date, but drops a fraction. */
    reply->retry_after_s = call->retry_after_ms > 0  ? call->retry_after_ms / 1000
                           : call->retry_after_s > 0 ? call->retry_after_s
                                                     : fmax(0, (double)retry_after_s);
    lend_body(call);
    call->http->n_served += status / 100 == 2;
    bool is_hopeless = reply->error != NULL;
    if (result != CURLE_OK && !is_hopeless)
        reply->error = *call->curl_error ? call->curl_error : curl_easy_strerror(result);
    double wait_s = is_hopeless ? -1 : choose_wait(call);
    if (wait_s >= 0)
        start_timer(&call->timer, start_try, (uint64_t)ceil(1000 * wait_s));
    else
        end_call(call);
}

static void read_number(double *out, const char *line, const char *name) {
    size_t n_name = strlen(name);
    if (strncasecmp(line, name, n_name) != 0) return;
    char *end = NULL;
    double number = strtod(line + n_name, &end);
    if (!*end) *out = number;
}

static size_t on_header(char *bytes, size_t one, size_t n_bytes, void *user) {
    (void)one;
    HttpCall *call = user;
    AUTO_FREE char *line = text_trim(bytes, n_bytes);
    read_number(&call->retry_after_s, line, "retry-after:");
    read_number(&call->retry_after_ms, line, "retry-after-ms:");
    return n_bytes;
}

static size_t on_body(char *bytes, size_t one, size_t n_bytes, void *user) {
    (void)one;
    HttpCall *call = user;
    if (n_bytes > call->max_reply_bytes - call->body.n) {
        error_write(&call->error, "the reply is above the limit of %zu bytes",
                    call->max_reply_bytes);
        call->reply.error = call->error.message;
        return 0;
    }
    text_add_bytes(&call->body, bytes, n_bytes);
    return n_bytes;
}

static void advance(Http *http, curl_socket_t socket, int events) {
    int n_left = 0;
    curl_multi_socket_action(http->multi, socket, events, &n_left);
    for (CURLMsg *message; (message = curl_multi_info_read(http->multi, &n_left));) {
        char *call = NULL;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &call);
        end_try((HttpCall *)call, message->data.result);
    }
}

static void on_timer(uv_timer_t *timer) { advance(timer->data, CURL_SOCKET_TIMEOUT, 0); }

static int set_timer(CURLM *multi, long wait_ms, void *user) {
    (void)multi;
    Http *http = user;
    if (wait_ms < 0)
        uv_timer_stop(&http->timer);
    else
        start_timer(&http->timer, on_timer, (uint64_t)wait_ms);
    return 0;
}

/* After an error libuv stops polling, so libcurl must find the cause now, by a read or write. */
static void on_socket(uv_poll_t *poll, int status, int events) {
    SocketPoll *polled = poll->data;
    if (status < 0) events = UV_READABLE | UV_WRITABLE;
    advance(polled->http, polled->socket,
            (events & UV_READABLE ? CURL_CSELECT_IN : 0) |
                (events & UV_WRITABLE ? CURL_CSELECT_OUT : 0));
}

static void on_poll_closed(uv_handle_t *handle) {
    AUTO_FREE SocketPoll *polled = handle->data;
    polled->http->n_handles--;
}

/* A socket that cannot be polled leaves its call to time out. */
static SocketPoll *add_poll(Http *http, curl_socket_t socket) {
    SocketPoll *polled = NEW(SocketPoll);
    *polled = (SocketPoll){.poll.data = polled, .http = http, .socket = socket};
    if (uv_poll_init_socket(http->loop, &polled->poll, socket) != 0) {
        free(polled);
        return NULL;
    }
    http->n_handles++;
    curl_multi_assign(http->multi, socket, polled);
    return polled;
}

static int set_poll(CURL *easy, curl_socket_t socket, int wanted, void *user, void *assigned) {
    (void)easy;
    SocketPoll *polled = assigned;
    if (wanted == CURL_POLL_REMOVE) {
        if (polled) uv_close((uv_handle_t *)&polled->poll, on_poll_closed);
        return 0;
    }
    if (!polled) polled = add_poll(user, socket);
    int events =
        (wanted & CURL_POLL_IN ? UV_READABLE : 0) | (wanted & CURL_POLL_OUT ? UV_WRITABLE : 0);
    if (polled) uv_poll_start(&polled->poll, events, on_socket);
    return 0;
}

bool http_create(Http **out, uv_loop_t *loop, Error *err) {
    *out = NULL;
    CURLM *multi = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK ? curl_multi_init() : NULL;
    if (!multi) return error_set(err, "cannot start libcurl");
    Http *http = NEW(Http);
    *http = (Http){.loop = loop, .multi = multi, .timer.data = http, .n_handles = 1};
    uv_timer_init(loop, &http->timer);
    curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, set_poll);
    curl_multi_setopt(multi, CURLMOPT_SOCKETDATA, http);
    curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, set_timer);
    curl_multi_setopt(multi, CURLMOPT_TIMERDATA, http);
    *out = http;
    return true;
}

static void on_timer_closed(uv_handle_t *handle) { ((Http *)handle->data)->n_handles--; }

void http_destroy(Http *http) {
    if (!http) return;
    curl_multi_cleanup(http->multi);
    uv_close((uv_handle_t *)&http->timer, on_timer_closed);
    while (http->n_handles) uv_run(http->loop, UV_RUN_NOWAIT);
    curl_global_cleanup();
    free(http);
}

bool http_check_url(const char *url, Error *err) {
    CURLU *parts = curl_url();
    bool ok = (text_starts_with(url, "http://") || text_starts_with(url, "https://")) &&
              curl_url_set(parts, CURLUPART_URL, url, 0) == CURLUE_OK;
    curl_url_cleanup(parts);
    return ok || error_set(err, "not a valid http:// or https:// address");
}

bool http_url_may_hold_secret(const char *url) { return strpbrk(url, "@?#") != NULL; }

/* libcurl knows only where certificates are on the system that built it, which a bundled copy has
 * left. Returns NULL if that place will do. */
static const char *find_certificates(void) {
    static const char *const VARIABLES[] = {"CURL_CA_BUNDLE", "SSL_CERT_FILE"};
    static const char *const FILES[] = {"/etc/ssl/certs/ca-certificates.crt", /* Debian, Arch */
                                        "/etc/pki/tls/certs/ca-bundle.crt",   /* Red Hat */
                                        "/etc/ssl/ca-bundle.pem",             /* SUSE */
                                        "/etc/ssl/cert.pem"};
    for (size_t i = 0; i < COUNT_OF(VARIABLES); i++) {
        const char *chosen = getenv(VARIABLES[i]);
        if (chosen && *chosen) return chosen;
    }
    const char *built_in = curl_version_info(CURLVERSION_NOW)->cainfo;
    if (!built_in || path_exists(built_in)) return NULL;
    for (size_t i = 0; i < COUNT_OF(FILES); i++)
        if (path_exists(FILES[i])) return FILES[i];
    return NULL;
}

static bool is_this_host(const char *host) {
    char own[UV_MAXHOSTNAMESIZE];
    struct in_addr address;
    if (inet_aton(host, &address))
        return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET || address.s_addr == INADDR_ANY;
    return strcasecmp(host, "localhost") == 0 || text_ends_with(host, ".localhost") ||
           text_equal(host, "[::1]") || text_equal(host, "[::]") ||
           (uv_os_gethostname(own, &(size_t){sizeof own}) == 0 && strcasecmp(host, own) == 0);
}

/* A proxy reads all of an http:// request, and cannot reach this host's own servers. */
static bool must_go_direct(const HttpRequest *request) {
    if (request->holds_secret && text_starts_with(request->url, "http://")) return true;
    CURLU *parts = curl_url();
    char *host = NULL;
    curl_url_set(parts, CURLUPART_URL, request->url, 0);
    bool is_local =
        curl_url_get(parts, CURLUPART_HOST, &host, 0) == CURLUE_OK && is_this_host(host);
    curl_free(host);
    curl_url_cleanup(parts);
    return is_local;
}

static bool prepare(HttpCall *call, const HttpRequest *request, Error *err) {
    if (!http_check_url(request->url, err)) return false;
    /* Without this, a large POST first waits for the server's permission. */
    call->headers = curl_slist_append(NULL, "Expect:");
    for (const char *const *header = request->headers; header && *header; header++) {
        if (strpbrk(*header, "\r\n"))
            return error_set(err, "the header %.*s holds a line break",
                             (int)strcspn(*header, ":\r\n"), *header);
        call->headers = curl_slist_append(call->headers, *header);
    }
    CURL *easy = call->easy = curl_easy_init();
    if (!easy) return error_set(err, "cannot start a libcurl transfer");
    curl_easy_setopt(easy, CURLOPT_URL, request->url);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, call->headers);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "twinroll/" TWINROLL_VERSION);
    if (request->body) curl_easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, request->body);
    const char *certificates = find_certificates();
    if (certificates) curl_easy_setopt(easy, CURLOPT_CAINFO, certificates);
    if (must_go_direct(request)) curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, call);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, call);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, call->curl_error);
    curl_easy_setopt(easy, CURLOPT_PRIVATE, call);
    return true;
}

HttpCall *http_send(Http *http, const HttpRequest *request, HttpCallback *callback, void *user) {
    HttpCall *call = NEW(HttpCall);
    *call = (HttpCall){.timer.data = call,
                       .http = http,
                       .max_reply_bytes = request->max_reply_bytes,
                       .n_retries = request->n_retries,
                       .choose_wait = request->choose_wait,
                       .timeout_s = request->timeout_s,
                       .callback = callback,
                       .user = user};
    uv_timer_init(http->loop, &call->timer);
    http->n_handles++;
    if (prepare(call, request, &call->error)) {
        start_try(&call->timer);
    } else {
        call->reply.error = call->error.message;
        end_call(call);
    }
    return call;
}

void http_cancel(HttpCall *call) {
    call->callback = NULL;
    if (uv_is_closing((uv_handle_t *)&call->timer)) return;
    curl_multi_remove_handle(call->http->multi, call->easy);
    end_call(call);
}
