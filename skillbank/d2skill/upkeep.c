#include "skillbank/d2skill/upkeep.h"

#include "engine/base/log.h"
#include "skillbank/d2skill/bank_file.h"
#include "skillbank/d2skill/credit.h"
#include "skillbank/d2skill/retrieval.h"

bool upkeep_load(Bank *bank, const cJSON *state, const MethodOptions *method, Error *err) {
    if (!bank_from_json(bank, state, err)) return false;
    bank_empty_unused_pools(bank, &method->skills);
    return true;
}

bool upkeep_start(Bank *bank, cJSON *init, const MethodOptions *method, Error *err) {
    const MemoryOptions *shared = &method->memory;
    if (!init)
        return !shared->frozen ||
               error_set(err, "skills.frozen needs a bank to freeze, in skills.init");
    if (!bank_import(init, err) || !upkeep_load(bank, init, method, err))
        return error_wrap(err, "skills.init: %s", shared->init);
    bank_adopt(bank);
    return !shared->frozen || bank_count_skills(bank) > 0 ||
           error_set(err, "skills.frozen is set, but %s has no skill for skills.pools=%s",
                     shared->init, POOL_CHOICE_NAMES[method->skills.pools]);
}

/* English has about four bytes to a token, so such a skill takes half of the room. */
void upkeep_warn_of_long_skills(const cJSON *init, int max_tokens) {
    size_t n_long = 0, most_bytes = 0;
    const cJSON *longest = NULL, *skill = NULL;
    for (PoolKind kind = 0; kind < N_POOLS; kind++) {
        const cJSON *skills = json_get(init, POOL_MEMBERS[kind]);
        cJSON_ArrayForEach (skill, skills) {
            size_t n_bytes = strlen(json_string(skill, "principle", ""));
            n_long += n_bytes > 2 * (size_t)max_tokens;
            if (n_bytes > most_bytes) longest = skill, most_bytes = n_bytes;
        }
    }
    if (n_long)
        log_warning(
            "skills.init has %zu skill(s), such as \"%.100s\" of %zu bytes, that may not fit in "
            "rollout.max_prompt_tokens. A prompt that does not fit ends its episode in an error",
            n_long, json_string(longest, "skill_id", ""), most_bytes);
}

size_t upkeep_prune(Bank *bank, const MethodOptions *method, int step) {
    const SkillOptions *options = &method->skills;
    int every = options->prune_every;
    if (method->memory.frozen || every == 0 || step % every != 0) return 0;
    PruneOptions pruning = {.capacity = (size_t)options->capacity,
                            .protect_steps = options->protect_steps,
                            .ucb = options->ucb,
                            .by_age = !keeps_utilities(options)};
    return pool_prune(&bank->pools[POOL_TASK], &pruning, step) +
           pool_prune(&bank->pools[POOL_STEP], &pruning, step);
}

double upkeep_count_most_skills(const MethodOptions *method, const RunInfo *run, int n_groups) {
    const SkillOptions *options = &method->skills;
    double n_each_step = method_reflects(method) ? MIN(n_groups, options->reflect_groups) : 0;
    double n_written = n_each_step * run->n_steps;
    double n_held =
        options->capacity + n_each_step * (options->prune_every + options->protect_steps);
    return N_POOLS * (options->prune_every ? MIN(n_written, n_held) : n_written);
}
