#include "skillbank/methods.h"

#include "engine/base/rng.h"
#include "skillbank/d2skill/d2skill.h"
#include "skillbank/empo2/empo2.h"
#include "skillbank/reflectors/reflector.h"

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

const char *const METHOD_NAMES[] = {
    [METHOD_GRPO] = "grpo",     [METHOD_D2SKILL] = "d2skill", [METHOD_EMPO2] = "empo2",
    [METHOD_HYBRID] = "hybrid", [METHOD_SFT] = "sft",         NULL};

#define ROWS_OF MethodOptions
const ConfigRow METHOD_ROWS[] = {
    CHOICE_ROW(kind, "method", METHOD_D2SKILL, METHOD_NAMES, KEY_FIXED,
               "grpo has no memory, d2skill keeps a skill bank, and empo2 tips. hybrid is "
               "d2skill with off-policy steps. sft marks a run of that command."),
    NESTED_ROWS(memory, MEMORY_ROWS),
    NESTED_ROWS(skills, SKILL_ROWS),
    NESTED_ROWS(tips, TIP_ROWS),
    {0},
};
#undef ROWS_OF

static bool create_with_reflector(Memory **out, const MethodOptions *method, const RunInfo *run,
                                  ModelClient *client, Error *err) {
    return d2skill_create(out, method, run, client,
                          reflector_create(&method->skills.reflector, client), err);
}

/* All zeros for a method with no memory. */
static const struct {
    bool (*check)(const MethodOptions *, const RunInfo *, Error *);
    bool (*create)(Memory **, const MethodOptions *, const RunInfo *, ModelClient *, Error *);
    bool reflects;
} MEMORIES[COUNT_OF(METHOD_NAMES)] = {
    [METHOD_D2SKILL] = {d2skill_check, create_with_reflector, true},
    [METHOD_HYBRID] = {d2skill_check, create_with_reflector, true},
    [METHOD_EMPO2] = {empo2_check, empo2_create, false},
};

bool method_embeds(const MethodOptions *method) { return MEMORIES[method->kind].create; }

bool method_reflects(const MethodOptions *method) {
    return MEMORIES[method->kind].reflects && !method->memory.frozen;
}

bool method_check(const MethodOptions *method, const RunInfo *run, bool trains, Error *err) {
    return (!method_embeds(method) || MEMORIES[method->kind].check(method, run, err)) &&
           (!trains || !method_reflects(method) || reflector_check(&method->skills.reflector, err));
}

bool method_create(Memory **out, const MethodOptions *method, const RunInfo *run,
                   ModelClient *client, Error *err) {
    *out = NULL;
    return !method_embeds(method) || MEMORIES[method->kind].create(out, method, run, client, err);
}
