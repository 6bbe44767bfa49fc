/* Asks a Search-R1 retrieval server. That server is built for batches, so one request is under
 * way at a time, and the queries that gather meanwhile go together in the next. It answers
 *     {"result": [[{"document": {"contents": "..."}, "score": 1.5}, ...], ...]} */
#include "envs/search/retriever.h"

enum { MAX_QUOTED_BYTES = 200 };

bool remote_reply_read(cJSON **out, const HttpReply *reply, size_t n_queries, Error *err) {
    if (reply->error) return error_set(err, "%s", reply->error);
    if (reply->status != 200) {
        AUTO_FREE char *start = text_fold(reply->body, MIN(reply->n_bytes, MAX_QUOTED_BYTES));
        error_write(err, "status %d%s%s", reply->status, *start ? ": " : "", start);
        return false;
    }
    if (!json_parse(out, reply->body, reply->n_bytes, err)) return error_wrap(err, "its reply");
    const cJSON *result = json_get(*out, "result");
    return (cJSON_IsArray(result) && (size_t)cJSON_GetArraySize(result) == n_queries) ||
           error_set(err, "its reply has no \"result\" with a list for each query");
}

bool remote_reply_passages(Strings *passages, const cJSON *json, size_t query, size_t max_passages,
                           Error *err) {
    const cJSON *hits = cJSON_GetArrayItem(json_get(json, "result"), (int)query);
    if (!cJSON_IsArray(hits)) return error_set(err, "a query's result is not a list");
    for (const cJSON *hit = hits->child; hit && passages->n < max_passages; hit = hit->next) {
        /* The server that reranks gives the contents as the document itself. */
        const char *contents =
            json_string(json_get(hit, "document"), "contents", json_string(hit, "document", NULL));
        if (!contents) return error_set(err, "a result has no \"document\" with \"contents\"");
        strings_add(passages, contents);
    }
    return true;
}

enum { MAX_BATCH = 64, MAX_REPLY_BYTES = 64 << 20 };

typedef struct {
    Retriever retriever;
    const EnvOptions *options;
    Http *http;
    HttpCall *call; /* NULL if none is under way */
    Lookups sent;   /* in that call; NULL where one was cancelled */
    Lookups waiting;
} RemoteRetriever;

static void fail_lookup(Lookup *lookup, int n_tries, const Error *cause) {
    AUTO_FREE char *message =
        text_format("the retrieval server at search.url failed after %d %s: %s", n_tries,
                    n_tries == 1 ? "try" : "tries", cause->message);
    lookup->answer(lookup, NULL, message);
}

static void send_if_idle(RemoteRetriever *remote);

static void on_reply(void *user, const HttpReply *reply) {
    RemoteRetriever *remote = user;
    cJSON *json = NULL;
    Error cause;
    bool ok = remote_reply_read(&json, reply, remote->sent.n, &cause);
    for (size_t i = 0; i < remote->sent.n; i++) {
        Lookup *lookup = remote->sent.items[i];
        if (!lookup) continue;
        AUTO(strings_free) Strings passages = {0};
        if (ok && remote_reply_passages(&passages, json, i,
                                        (size_t)remote->options->search.passages, &cause))
            lookup->answer(lookup, &passages, NULL);
        else
            fail_lookup(lookup, reply->n_tries, &cause);
    }
    cJSON_Delete(json);
    remote->call = NULL;
    remote->sent.n = 0;
    send_if_idle(remote);
}

static void send_if_idle(RemoteRetriever *remote) {
    if (remote->call || remote->waiting.n == 0) return;
    const EnvOptions *options = remote->options;
    cJSON *json = cJSON_CreateObject(), *queries = cJSON_AddArrayToObject(json, "queries");
    while (remote->waiting.n && remote->sent.n < MAX_BATCH) {
        Lookup *lookup = remote->waiting.items[0];
        lookups_remove(&remote->waiting, lookup);
        VEC_PUSH(&remote->sent, lookup);
        cJSON_AddItemToArray(queries, cJSON_CreateString(lookup->query));
    }
    cJSON_AddNumberToObject(json, "topk", options->search.passages);
    cJSON_AddTrueToObject(json, "return_scores"); /* without which the server fails */
    AUTO_FREE char *body = json_print(json, false);
    HttpRequest request = {.url = options->search.url,
                           .headers = (const char *[]){"Content-Type: application/json", NULL},
                           .body = body,
                           .timeout_s = options->timeout_s,
                           .max_reply_bytes = MAX_REPLY_BYTES,
                           .n_retries = options->search.retries};
    remote->call = http_send(remote->http, &request, on_reply, remote);
    cJSON_Delete(json);
}

static void start(Retriever *retriever, Lookup *lookup) {
    RemoteRetriever *remote = (RemoteRetriever *)retriever;
    VEC_PUSH(&remote->waiting, lookup);
    send_if_idle(remote);
}

static void cancel(Retriever *retriever, Lookup *lookup) {
    RemoteRetriever *remote = (RemoteRetriever *)retriever;
    lookups_remove(&remote->waiting, lookup);
    bool is_wanted = false;
    for (size_t i = 0; i < remote->sent.n; i++) {
        if (remote->sent.items[i] == lookup) remote->sent.items[i] = NULL;
        is_wanted = is_wanted || remote->sent.items[i];
    }
    if (!remote->call || is_wanted) return;
    http_cancel(remote->call);
    remote->call = NULL;
    remote->sent.n = 0;
    send_if_idle(remote);
}

static void destroy(Retriever *retriever) {
    AUTO_FREE RemoteRetriever *remote = (RemoteRetriever *)retriever;
    http_destroy(remote->http);
    VEC_FREE(&remote->sent);
    VEC_FREE(&remote->waiting);
}

bool remote_retriever_create(Retriever **out, const EnvOptions *options, uv_loop_t *loop,
                             Error *err) {
    *out = NULL;
    Http *http = NULL;
    if (!http_check_url(options->search.url, err) || !http_create(&http, loop, err))
        return error_wrap(err, "search.url");
    RemoteRetriever *remote = NEW(RemoteRetriever);
    *remote =
        (RemoteRetriever){.retriever = {start, cancel, destroy}, .options = options, .http = http};
    *out = &remote->retriever;
    return true;
}
