#include "skillbank/methods.h"

#include "engine/base/json_changes.h"
#include "engine/base/rng.h"
#include "skillbank/d2skill/upkeep.h"
#include "skillbank/memory_file.h"

#define METHOD_NAME(constant, name, memory) name,
#define METHOD_MEMORY(constant, name, memory) memory,
const char *const METHOD_NAMES[] = {METHODS(METHOD_NAME) NULL};
static const MemoryKind *const MEMORIES[] = {METHODS(METHOD_MEMORY)};

#define ROWS_OF MemoryOptions
static const ConfigRow MEMORY_ROWS[] = {
    PATH_ROW(init, "skills.init", "", 0,
             "A bank to start from: twinroll's, D2Skill's or SkillRL's file, or a folder of "
             "SKILL.md files. For empo2, a "
             "file of tips. Empty starts with none."),
    FLAG_ROW(frozen, "skills.frozen", false, KEY_FIXED | KEY_TRAINING,
             "Use the bank of skills.init, and never change it."),
    NUMBER_ROW(off_policy_share, "off_policy.share", 0.6666666666666666, 0, 1, KEY_TRAINING,
               "For empo2 and hybrid: the chance that a step with tips or skills is trained on"
               " prompts without them (q)."),
    NUMBER_ROW(min_logprob, "off_policy.min_logprob", -5, -1e9, 0, KEY_TRAINING,
               "For empo2 and hybrid: a token less likely than this has no policy term."),
    {0},
};
#undef ROWS_OF

#define ROWS_OF MethodOptions
const ConfigRow METHOD_ROWS[] = {
    CHOICE_ROW(kind, "method", METHOD_D2SKILL, METHOD_NAMES, KEY_FIXED,
               "grpo has no memory, d2skill keeps a skill bank, and empo2 tips. hybrid is "
               "d2skill with off-policy steps. fork plays twins from where a group is stuck, and "
               "trains their wins without a bank. sft marks a run of that command."),
    NESTED_ROWS(memory, MEMORY_ROWS),
    NESTED_ROWS(skills, SKILL_ROWS),
    NESTED_ROWS(tips, TIP_ROWS),
    NESTED_ROWS(fork, FORK_ROWS),
    {0},
};

const char *method_memory_noun(const MethodOptions *method) {
    return MEMORIES[method->kind] ? MEMORIES[method->kind]->noun : NULL;
}

bool method_embeds(const MethodOptions *method) {
    return MEMORIES[method->kind] && (method->kind != METHOD_FORK || method->fork.skills > 0);
}

bool method_reflects(const MethodOptions *method) {
    return method_embeds(method) && MEMORIES[method->kind]->reflects && !method->memory.frozen;
}

bool method_samples_base(const MethodOptions *method) {
    return method_reflects(method) && method->skills.reflector.kind == REFLECTOR_SELF;
}

bool method_check(const MethodOptions *method, const RunInfo *run, bool trains, Error *err) {
    if (!MEMORIES[method->kind]) return true;
    Memory *memory = NULL;
    const MemoryKind *kind = MEMORIES[method->kind];
    if ((kind->check && !kind->check(method, run, err)) ||
        !method_create(&memory, method, run, NULL, err))
        return false;
    if (memory) memory->destroy(memory);
    return !trains || !method_reflects(method) || reflector_check(&method->skills.reflector, err);
}

double method_estimate_bytes(const MethodOptions *method, const RunInfo *run, int n_groups) {
    enum { ENTRY_BYTES = 1024 }; /* a task, an observation and a few sentences */
    if (!MEMORIES[method->kind]) return 0;
    cJSON *json = NULL;
    if (*method->memory.init) /* method_check reports a failure */
        memory_file_read(&json, method->memory.init, run->key_env, &(Error){0});
    AUTO(json_document_free) JsonDocument init = {0};
    json_document_set(&init, json);
    return (double)init.n_bytes +
           ENTRY_BYTES * MEMORIES[method->kind]->count_entries(method, run, n_groups);
}

bool method_create(Memory **out, const MethodOptions *method, const RunInfo *run,
                   ModelClient *client, Error *err) {
    *out = NULL;
    if (!MEMORIES[method->kind]) return true;
    AUTO_JSON cJSON *init = NULL;
    if (*method->memory.init && !memory_file_read(&init, method->memory.init, run->key_env, err))
        return error_wrap(err, "skills.init");
    Memory *memory = NULL;
    bool ok = MEMORIES[method->kind]->create(&memory, method, run, client, init, err);
    if (ok && client) upkeep_warn_of_long_skills(init, run->max_tokens);
    if (ok)
        *out = memory;
    else
        memory->destroy(memory);
    return ok;
}

bool step_draws(const RunInfo *run, int step, const char *what, double chance) {
    uint64_t key = rng_derive_text((uint64_t)run->seed, what);
    return rng_uniform(&(Rng){.key = rng_derive(key, (uint64_t)step)}) < chance;
}

bool step_is_off_policy(const MemoryOptions *options, const RunInfo *run, int step) {
    return step_draws(run, step, "off-policy", options->off_policy_share);
}
