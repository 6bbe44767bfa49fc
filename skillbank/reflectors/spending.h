/* spending.h: what reflection used at a server, from a request to the step's api/ metrics, and
 * when to stop spending. */
#ifndef SKILLBANK_REFLECTORS_SPENDING_H
#define SKILLBANK_REFLECTORS_SPENDING_H
#include "engine/base/json.h"

typedef struct {
    size_t n_tries, n_failures, n_prompt_tokens, n_completion_tokens;
    size_t n_unserved; /* the failures that were not about one transcript or reply */
} Spending;

/* Adds the api/ metrics to `object`. */
void spending_to_json(cJSON *object, const Spending *spending);
/* Adds those of `object` to the total. */
void spending_add(Spending *total, const cJSON *object);

/* Runs of steps that asked in vain. Starts as all zeros. */
typedef struct {
    int n_unserved_steps, n_barren_steps;
    size_t n_barren_groups;
} SpendingWatch;

/* Takes a step's totals over all ranks, so that all decide alike, and no rank's bad luck ends a
 * job. `failure` is one group's, or NULL. Fails when the server is gone, or its replies are of no
 * use. */
bool spending_check(SpendingWatch *watch, const Spending *step, size_t n_groups, size_t n_skills,
                    const char *failure, Error *err);

#endif
