/* scheduler.h: generates responses with continuous batching. Requests join and leave between
 * passes, and each pass mixes prompts and decoding. No token that the prefix cache has is computed
 * again, whether it came from a prompt or was sampled by another request in the same pass.
 *
 * Where the device uses `overlap`, a pass starts before the host has seen the last one's samples.
 * A request then has a row of its own for each, and wastes one if it turns out to have stopped. */
#ifndef INFERENCE_SCHEDULER_H
#define INFERENCE_SCHEDULER_H
#include "engine/config/config.h"
#include "engine/inference/constraint.h"
#include "engine/model/adapter.h"

typedef struct {
    int batch_tokens, kv_tokens;
} InferenceOptions;

extern const ConfigRow INFERENCE_ROWS[];

typedef struct {
    int batch_tokens;
    int max_sequences; /* in progress at once; more wait their turn */
    int n_pages;       /* at least the decoder's n_positions */
    int rank;          /* of the adapter, or 0 */
} SchedulerSizes;

/* What it points to is borrowed until it is done. The prompt is not empty, and together with
 * rules.max_tokens is within the decoder's n_positions. */
typedef struct {
    const Ids *prompt;
    ResponseRules rules;
    uint64_t key; /* with a token's position in the response, decides its noise */
    Response *response;
    void *user;
} Request;

typedef VEC(void *) Users;

typedef struct Scheduler Scheduler;

/* Its memory in `arena` may be put to other uses until the next scheduler_begin. */
Scheduler *scheduler_create(Arena *arena, const Decoder *decoder, const Vocabulary *vocabulary,
                            const SchedulerSizes *sizes);
/* Accepts NULL. */
void scheduler_destroy(Scheduler *scheduler);

/* Drops all requests and all cached keys and values, which other weights may have made.
 * `adapter` may be NULL. */
void scheduler_begin(Scheduler *scheduler, const Adapter *adapter, float temperature);
bool scheduler_submit(Scheduler *scheduler, const Request *request, Error *err);
bool scheduler_is_busy(const Scheduler *scheduler);
/* Starts one pass, which with `overlap` may end only during the next step, and appends the `user`
 * of each request that is now done. */
bool scheduler_step(Scheduler *scheduler, Users *done, Error *err);
/* Steps until all requests are done. */
bool scheduler_finish(Scheduler *scheduler, Error *err);

/* Tokens put through the model since scheduler_begin. */
size_t scheduler_count_computed(const Scheduler *scheduler);

#endif
