#include "engine/base/http_batch.h"

#include "engine/base/heartbeat.h"

enum { HEARTBEAT_NS = 100 * 1000 * 1000 };

typedef struct {
    HttpBatch *batch;
    HttpCall *call; /* while it is in flight */
    char *error;
    Text body;
} Post;

struct HttpBatch {
    const HttpRequest *request;
    const Strings *bodies;
    size_t concurrency;
    uv_thread_t thread;
    uv_async_t stop;

    uv_mutex_t lock; /* guards n_done, and the replies until all are done */
    uv_cond_t progress;
    size_t n_done;
    HttpReply *replies;

    /* The thread's own while it runs: */
    uv_loop_t loop;
    Http *http;
    Post *posts;
    size_t n_sent;
};

static HttpCallback on_reply;

static void send_more(HttpBatch *batch) {
    while (batch->n_sent < MIN(batch->bodies->n, batch->n_done + batch->concurrency)) {
        HttpRequest request = *batch->request;
        request.body = batch->bodies->items[batch->n_sent];
        Post *post = &batch->posts[batch->n_sent++];
        *post = (Post){.batch = batch};
        post->call = http_send(batch->http, &request, on_reply, post);
    }
}

static void on_reply(void *user, const HttpReply *reply) {
    Post *post = user;
    HttpBatch *batch = post->batch;
    post->call = NULL;
    post->error = reply->error ? alloc_string(reply->error) : NULL;
    text_add_bytes(&post->body, reply->body, reply->n_bytes);

    uv_mutex_lock(&batch->lock);
    HttpReply *kept = &batch->replies[post - batch->posts];
    *kept = *reply;
    kept->error = post->error;
    kept->body = post->body.items;
    batch->n_done++;
    uv_cond_signal(&batch->progress);
    uv_mutex_unlock(&batch->lock);
    send_more(batch);
}

static void on_stop(uv_async_t *stop) {
    HttpBatch *batch = stop->data;
    for (size_t i = 0; i < batch->n_sent; i++)
        if (batch->posts[i].call) http_cancel(batch->posts[i].call);
    uv_stop(&batch->loop);
}

static void run(void *user) {
    HttpBatch *batch = user;
    send_more(batch);
    uv_run(&batch->loop, UV_RUN_DEFAULT);
}

static bool check_status(int status, Error *err) {
    return status == 0 ||
           error_set(err, "cannot start a thread for requests: %s", uv_strerror(status));
}

/* libcurl is set up and shut down on the caller's thread, as neither is thread-safe. */
static bool start_thread(HttpBatch *batch, Error *err) {
    if (!check_status(uv_loop_init(&batch->loop), err)) return false;
    if (check_status(uv_async_init(&batch->loop, &batch->stop, on_stop), err)) {
        if (http_create(&batch->http, &batch->loop, err) &&
            check_status(uv_thread_create(&batch->thread, run, batch), err))
            return true;
        http_destroy(batch->http);
        uv_close((uv_handle_t *)&batch->stop, NULL);
        uv_run(&batch->loop, UV_RUN_NOWAIT);
    }
    uv_loop_close(&batch->loop);
    return false;
}

static void release(HttpBatch *batch) {
    for (size_t i = 0; i < batch->n_sent; i++) {
        free(batch->posts[i].error);
        VEC_FREE(&batch->posts[i].body);
    }
    uv_cond_destroy(&batch->progress);
    uv_mutex_destroy(&batch->lock);
    free(batch->posts);
    free(batch->replies);
    free(batch);
}

bool http_batch_start(HttpBatch **out, const HttpRequest *request, const Strings *bodies,
                      size_t concurrency, Error *err) {
    HttpBatch *batch = NEW(HttpBatch);
    *batch = (HttpBatch){.request = request,
                         .bodies = bodies,
                         .concurrency = concurrency,
                         .stop.data = batch,
                         .replies = NEW_ARRAY(HttpReply, bodies->n),
                         .posts = NEW_ARRAY(Post, bodies->n)};
    uv_mutex_init(&batch->lock);
    uv_cond_init(&batch->progress);
    bool ok = start_thread(batch, err);
    if (!ok) release(batch);
    *out = ok ? batch : NULL;
    return ok;
}

const HttpReply *http_batch_wait(HttpBatch *batch) {
    uv_mutex_lock(&batch->lock);
    while (batch->n_done < batch->bodies->n) {
        heartbeat();
        uv_cond_timedwait(&batch->progress, &batch->lock, HEARTBEAT_NS);
    }
    uv_mutex_unlock(&batch->lock);
    return batch->replies;
}

void http_batch_destroy(HttpBatch *batch) {
    if (!batch) return;
    uv_async_send(&batch->stop);
    uv_thread_join(&batch->thread);
    uv_close((uv_handle_t *)&batch->stop, NULL);
    http_destroy(batch->http); /* runs the loop, which also closes `stop` */
    uv_loop_close(&batch->loop);
    release(batch);
}
