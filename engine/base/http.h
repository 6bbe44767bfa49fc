/* http.h: HTTP requests that run on a libuv loop, with time-outs and retries. Not thread-safe. */
#ifndef BASE_HTTP_H
#define BASE_HTTP_H
#include <uv.h>

#include "engine/base/text.h"

typedef struct Http Http;
typedef struct HttpCall HttpCall;

/* The outcome of the last try. It is borrowed during the callback. */
typedef struct {
    const char *error; /* why there is no whole reply, or NULL; any status is a reply */
    bool was_sent;     /* false if no connection came about */
    int status;
    const char *body; /* any bytes, and then a NUL */
    size_t n_bytes;
    double retry_after_s; /* by retry-after-ms or Retry-After; 0 if there is neither */
    int n_tries;
} HttpReply;

/* Seconds to wait after a failed try, or negative to give up. `backoff_s` is the doubling wait. */
typedef double HttpWaitRule(const HttpReply *reply, double backoff_s);

typedef struct {
    const char *url;
    const char *const *headers; /* each "Name: value"; NULL-terminated, or NULL */
    const char *body;           /* makes it a POST; NULL for a GET */
    bool holds_secret;          /* so it takes no proxy unless it is https:// */
    double timeout_s;           /* of each try, from connecting to the last byte */
    size_t max_reply_bytes;
    /* Further tries after a failed transfer, a time-out, or status 408, 429 or 5xx. The wait before
     * each doubles from 0.25 s, or is the server's Retry-After if longer, and is at most 60 s.
     * After a 429 the count starts again if the server has served another call meanwhile. */
    int n_retries;
    HttpWaitRule *choose_wait; /* if not NULL, decides each wait instead */
} HttpRequest;

/* Called once, from the loop, after which the call is gone. It may send and cancel others. */
typedef void HttpCallback(void *user, const HttpReply *reply);

/* Borrows `loop`. Calls share connections. */
bool http_create(Http **out, uv_loop_t *loop, Error *err);
/* After every call has ended or been cancelled. Runs the loop until it has no handle there.
 * Accepts NULL. */
void http_destroy(Http *http);

/* Whether `url` is a whole http:// or https:// address. The error does not repeat it, since it may
 * hold a password. */
bool http_check_url(const char *url, Error *err);
/* Whether `url` has a password, a query or a fragment. It need not be valid. */
bool http_url_may_hold_secret(const char *url);

/* Copies the request. A bad URL, or a line break in a header, comes back as the reply's error.
 * Redirects are not followed, and a server on this host is asked without a proxy. Servers are
 * verified against $CURL_CA_BUNDLE, $SSL_CERT_FILE or the system's certificates. */
HttpCall *http_send(Http *http, const HttpRequest *request, HttpCallback *callback, void *user);
/* At any time before the callback, which then never comes. */
void http_cancel(HttpCall *call);

#endif
