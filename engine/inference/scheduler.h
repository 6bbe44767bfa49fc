/* scheduler.h: the inference engine: continuous batching with chunked prefill, prefix caching and
 * pre-emption. Requests join and leave between steps, first come first served, and one batch mixes
 * prefill with decode and any SamplingParams. No token that the prefix cache has is computed again,
 * or with a recurrent model none before the nearest snapshot of its state.
 * On the CPU a response does not depend on the other requests, or on any of the sizes.
 *
 * Where the device uses `overlap`, a batch is launched before the host has seen the last one's
 * samples. A request wastes a row of it if it turns out to have stopped. Not thread-safe. */
#ifndef INFERENCE_SCHEDULER_H
#define INFERENCE_SCHEDULER_H
#include "engine/config/config.h"
#include "engine/inference/constraint.h"
#include "engine/inference/model_runner.h"
#include "engine/inference/state_cache.h"

typedef struct {
    int batch_tokens, kv_tokens;
} InferenceOptions;

extern const ConfigRow INFERENCE_ROWS[];

typedef struct Scheduler Scheduler;

/* It starts with no adapter, as version 0. */
Scheduler *scheduler_create(Arena *arena, const Decoder *decoder, const Vocabulary *vocabulary,
                            const SchedulerSizes *sizes);
/* Accepts NULL. */
void scheduler_destroy(Scheduler *scheduler);

/* Must come before the next step whenever the weights have changed, or the scheduler's memory in
 * the arena has been put to other uses. It empties the prefix cache, which is keyed by tokens
 * alone. Unfinished requests keep their tokens, and go on under the new weights after another
 * prefill. Each token records the `policy_version` that produced it. */
void scheduler_set_weights(Scheduler *scheduler, Model model, int32_t policy_version);

/* Queues nothing if the request fails request_check, or its rules cannot be met. */
bool scheduler_submit(Scheduler *scheduler, const Request *request, Error *err);
/* Ends the unfinished requests that have this `user`, if any, and frees their pages at once. The
 * next step reports them. */
void scheduler_cancel(Scheduler *scheduler, const void *user);
/* Forgets every request without a report, for a caller that gives up. */
void scheduler_drop_requests(Scheduler *scheduler);

/* Whether any request has yet to be reported as finished. */
bool scheduler_is_busy(const Scheduler *scheduler);
/* Launches one batch, and reports each request that has gained tokens or finished. The outputs last
 * until the next step. Only a failure of the device makes this fail, and drops all requests. */
bool scheduler_step(Scheduler *scheduler, RequestOutputs *outputs, Error *err);
/* Steps until every request has finished. Fails if any ended in an error, with the first. */
bool scheduler_finish(Scheduler *scheduler, Error *err);

/* Since scheduler_set_weights: tokens put through the model, and pre-emptions for lack of pages. */
size_t scheduler_count_computed(const Scheduler *scheduler);
size_t scheduler_count_preemptions(const Scheduler *scheduler);
/* Pages that no request holds. They may still cache a prefix. */
int scheduler_count_free_pages(const Scheduler *scheduler);

#endif
