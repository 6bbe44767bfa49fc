#include "skillbank/d2skill/upkeep.h"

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
