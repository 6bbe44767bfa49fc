/* spending.h: what reflection used at a server, from a request to the step's api/ metrics. */
#ifndef SKILLBANK_SPENDING_H
#define SKILLBANK_SPENDING_H
#include "engine/base/json.h"

typedef struct {
    size_t n_tries, n_failures, n_prompt_tokens, n_completion_tokens;
} Spending;

/* Adds the api/ metrics to `object`. */
void spending_to_json(cJSON *object, const Spending *spending);
/* Adds those of `object` to the total. */
void spending_add(Spending *total, const cJSON *object);

#endif
