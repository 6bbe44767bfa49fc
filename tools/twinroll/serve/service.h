/* service.h: answers an endpoint's completions from the scheduler, with continuous batching. */
#ifndef SERVE_SERVICE_H
#define SERVE_SERVICE_H
#include "engine/serve/completion.h"
#include "engine/train/engine.h"

/* Set the first two, which are borrowed. The rest is private. */
typedef struct {
    Engine *engine;
    Memory *memory; /* to retrieve from, or NULL */

    VEC(struct Job *) jobs;
    size_t n_submitted; /* of those */
    double checked_at;  /* for clients that have gone */
} Service;

/* Takes the completion. The model does no work until the next step. */
void service_add(Service *service, Completion *completion);
bool service_is_busy(const Service *service);
/* Runs one batch. Only a failure of the device makes it fail. */
bool service_step(Service *service, Error *err);
/* Fails every unfinished completion, with this cause. */
void service_close(Service *service, const char *cause);

#endif
