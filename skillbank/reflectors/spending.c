#include "skillbank/reflectors/spending.h"

/* The groups keep a few long transcripts, in steps that reflect on little, from ending a run. */
enum { MAX_VAIN_STEPS = 3, MAX_BARREN_GROUPS = 10 };

void spending_to_json(cJSON *object, const Spending *spending) {
    cJSON_AddNumberToObject(object, "api/requests", (double)spending->n_tries);
    cJSON_AddNumberToObject(object, "api/failures", (double)spending->n_failures);
    cJSON_AddNumberToObject(object, "api/unserved", (double)spending->n_unserved);
    cJSON_AddNumberToObject(object, "api/prompt_tokens", (double)spending->n_prompt_tokens);
    cJSON_AddNumberToObject(object, "api/completion_tokens", (double)spending->n_completion_tokens);
}

void spending_add(Spending *total, const cJSON *object) {
    total->n_tries += (size_t)json_number(object, "api/requests", 0);
    total->n_failures += (size_t)json_number(object, "api/failures", 0);
    total->n_unserved += (size_t)json_number(object, "api/unserved", 0);
    total->n_prompt_tokens += (size_t)json_number(object, "api/prompt_tokens", 0);
    total->n_completion_tokens += (size_t)json_number(object, "api/completion_tokens", 0);
}

bool spending_check(SpendingWatch *watch, const Spending *step, size_t n_groups, size_t n_skills,
                    const char *failure, Error *err) {
    if (n_skills) *watch = (SpendingWatch){0};
    if (n_skills || !n_groups) return true;
    static const char RESUMING[] = "The same command carries on after the last whole step";
    if (!failure) failure = "the replies held no skill";
    /* A busy server gets some steps in which to come back. No more than that, since 429 is also how
     * one says that the credit has run out. */
    watch->n_unserved_steps = step->n_unserved == n_groups ? watch->n_unserved_steps + 1 : 0;
    if (watch->n_unserved_steps >= MAX_VAIN_STEPS)
        return error_set(err,
                         "the api reflector cannot use api.url: %s\nIt served no request in %d "
                         "steps: check your key and quota, lower api.concurrency, or raise "
                         "api.retries or api.timeout_s. %s",
                         failure, MAX_VAIN_STEPS, RESUMING);
    watch->n_barren_groups += n_groups;
    return ++watch->n_barren_steps < MAX_VAIN_STEPS || watch->n_barren_groups < MAX_BARREN_GROUPS ||
           error_set(err,
                     "the api reflector got no skill for the last %zu groups, in %d steps: %s\n"
                     "Check api.url, api.model, api.max_tokens and api.schema. %s",
                     watch->n_barren_groups, watch->n_barren_steps, failure, RESUMING);
}
