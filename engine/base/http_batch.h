/* http_batch.h: POSTs to one address that go on, on a thread and a loop of their own, while the
 * caller does other work. */
#ifndef BASE_HTTP_BATCH_H
#define BASE_HTTP_BATCH_H
#include "engine/base/http.h"

typedef struct HttpBatch HttpBatch;

/* Sends `request` once with each of the bodies, in order and at most `concurrency` at a time. All
 * that it is given is borrowed until http_batch_destroy. On failure *out is NULL. */
bool http_batch_start(HttpBatch **out, const HttpRequest *request, const Strings *bodies,
                      size_t concurrency, Error *err);

/* A reply for each body, which the batch owns. The wait counts as progress (heartbeat.h), since the
 * request's time-out and retries bound it. */
const HttpReply *http_batch_wait(HttpBatch *batch);

/* Cancels what is unfinished. Accepts NULL. */
void http_batch_destroy(HttpBatch *batch);

#endif
