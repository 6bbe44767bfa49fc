#include "skillbank/memory_options.h"

#include "engine/base/rng.h"

#define ROWS_OF MemoryOptions
const ConfigRow MEMORY_ROWS[] = {
    PATH_ROW(init, "skills.init", "", 0,
             "A bank file to start from: twinroll's, D2Skill's or SkillRL's. For empo2, a "
             "file of tips. Empty starts with none."),
    FLAG_ROW(frozen, "skills.frozen", false, KEY_FIXED | KEY_TRAINING,
             "Use the bank of skills.init, and never change it."),
    NUMBER_ROW(off_policy_share, "off_policy.share", 0.6666666666666666, 0, 1, KEY_TRAINING,
               "For empo2 and hybrid: the chance that a step with tips or skills is trained on"
               " prompts without them (q)."),
    {0},
};
#undef ROWS_OF

bool step_draws(const RunInfo *run, int step, const char *what, double chance) {
    uint64_t key = rng_derive_text((uint64_t)run->seed, what);
    return rng_uniform(&(Rng){.key = rng_derive(key, (uint64_t)step)}) < chance;
}

bool step_is_off_policy(const MemoryOptions *options, const RunInfo *run, int step) {
    return step_draws(run, step, "off-policy", options->off_policy_share);
}
