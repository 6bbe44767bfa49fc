#include "skillbank/spending.h"

void spending_to_json(cJSON *object, const Spending *spending) {
    cJSON_AddNumberToObject(object, "api/requests", (double)spending->n_tries);
    cJSON_AddNumberToObject(object, "api/failures", (double)spending->n_failures);
    cJSON_AddNumberToObject(object, "api/prompt_tokens", (double)spending->n_prompt_tokens);
    cJSON_AddNumberToObject(object, "api/completion_tokens", (double)spending->n_completion_tokens);
}

void spending_add(Spending *total, const cJSON *object) {
    total->n_tries += (size_t)json_number(object, "api/requests", 0);
    total->n_failures += (size_t)json_number(object, "api/failures", 0);
    total->n_prompt_tokens += (size_t)json_number(object, "api/prompt_tokens", 0);
    total->n_completion_tokens += (size_t)json_number(object, "api/completion_tokens", 0);
}
