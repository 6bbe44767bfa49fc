/* trajectory.h: what sampling makes, and learning reads. It knows no device. */
#ifndef TRAJECTORY_TRAJECTORY_H
#define TRAJECTORY_TRAJECTORY_H
#include <stdbool.h>

#include "engine/base/alloc.h"

/* Sampled tokens. Token i was chosen among allowed[allowed_ends[i - 1] .. allowed_ends[i]), from 0
 * for the first. An empty range is the whole vocabulary, and a range of one is a forced token. */
typedef struct {
    Ids ids;
    Floats logprobs; /* under the policy that sampled the token */
    Ids versions;    /* of that policy: the training steps that it had taken */
    Ids allowed, allowed_ends;
    bool cut_off; /* by the token limit */
} Response;

void response_add(Response *response, int32_t token, float logprob, int32_t policy_version,
                  const int32_t *allowed, size_t n_allowed);
/* What token i was chosen among; *n_allowed is 0 for the whole vocabulary. */
const int32_t *response_allowed(const Response *response, size_t i, size_t *n_allowed);
void response_free(Response *response);

#endif
