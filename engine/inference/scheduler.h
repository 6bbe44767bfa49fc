/* scheduler.h: generates responses with continuous batching. Requests join and leave between
 * passes, and each pass mixes prompts and decoding. No token that the prefix cache has is computed
 * again, whether it came from a prompt or was sampled by another request in the same pass.
 *
 * Where the device uses `overlap`, a pass starts before the host has seen the last one's samples.
 * A request then has a row of its own for each, and wastes one if it turns out to have stopped. */
#ifndef INFERENCE_SCHEDULER_H
#define INFERENCE_SCHEDULER_H
#include "engine/inference/constraint.h"
#include "engine/model/adapter.h"

typedef struct {
    int batch_tokens;
    int max_sequences; /* in progress at once; more wait their turn */
    int n_pages;       /* at least the decoder's n_positions */
    int rank;          /* of the adapter, or 0 */
} SamplerSizes;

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

typedef struct Sampler Sampler;

/* Its memory in `arena` may be put to other uses until the next sampler_begin. */
Sampler *sampler_create(Arena *arena, const Decoder *decoder, const Vocabulary *vocabulary,
                        const SamplerSizes *sizes);
/* Accepts NULL. */
void sampler_destroy(Sampler *sampler);

/* Drops all requests and all cached keys and values, which other weights may have made.
 * `adapter` may be NULL. */
void sampler_begin(Sampler *sampler, const Adapter *adapter, float temperature);
bool sampler_submit(Sampler *sampler, const Request *request, Error *err);
bool sampler_is_busy(const Sampler *sampler);
/* Starts one pass, which with `overlap` may end only during the next step, and appends the `user`
 * of each request that is now done. */
bool sampler_step(Sampler *sampler, Users *done, Error *err);
/* Steps until all requests are done. */
bool sampler_finish(Sampler *sampler, Error *err);

/* Tokens put through the model since sampler_begin. */
size_t sampler_count_computed(const Sampler *sampler);

#endif
