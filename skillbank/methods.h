/* methods.h: the Memory behind each value of the `method` setting, and the options that all share.
 */
#ifndef SKILLBANK_METHODS_H
#define SKILLBANK_METHODS_H
#include "engine/rollout/memory.h"
#include "engine/rollout/options.h"
#include "skillbank/d2skill/d2skill.h"
#include "skillbank/empo2/empo2.h"
#include "skillbank/fork/fork.h"

typedef struct {
    char *init;
    bool frozen;
    double off_policy_share, min_logprob;
} MemoryOptions;

/* Each method's constant, name and MemoryKind, if it has a memory. */
#define METHODS(ROW)                                                                               \
    ROW(METHOD_GRPO, "grpo", NULL)                                                                 \
    ROW(METHOD_D2SKILL, "d2skill", &D2SKILL_MEMORY)                                                \
    ROW(METHOD_EMPO2, "empo2", &EMPO2_MEMORY)                                                      \
    ROW(METHOD_HYBRID, "hybrid", &D2SKILL_MEMORY)                                                  \
    ROW(METHOD_FORK, "fork", &FORK_MEMORY)                                                         \
    ROW(METHOD_SFT, "sft", NULL)

#define METHOD_CONSTANT(constant, name, memory) constant,
typedef enum { METHODS(METHOD_CONSTANT) } Method;
extern const char *const METHOD_NAMES[];

typedef struct {
    Method kind;
    MemoryOptions memory;
    SkillOptions skills;
    TipOptions tips;
    ForkOptions fork;
} MethodOptions;

extern const ConfigRow METHOD_ROWS[];

/* What a memory's folder defines. */
typedef struct MemoryKind {
    const char *noun; /* for what an export holds of it: "skills", "tips", or NULL for nothing */
    bool reflects;    /* it uses skills.reflector */
    /* Refuses options that do not suit the run. May be NULL. */
    bool (*check)(const MethodOptions *method, const RunInfo *run, Error *err);
    /* The most skills, tips or states that it adds and holds at once, with `n_groups` in a step. */
    double (*count_entries)(const MethodOptions *method, const RunInfo *run, int n_groups);
    /* `init` is the file in skills.init, which it may rewrite, or NULL. It borrows the rest, and
     * does not use `client` yet. Sets *out even on failure. */
    bool (*create)(Memory **out, const MethodOptions *method, const RunInfo *run,
                   ModelClient *client, cJSON *init, Error *err);
} MemoryKind;

/* NULL for a method whose agent is deployed with no memory. */
const char *method_memory_noun(const MethodOptions *method);
/* Whether the method needs ModelClient.embed, and so the model in skills.embedder. */
bool method_embeds(const MethodOptions *method);
/* Whether training calls the reflector. */
bool method_reflects(const MethodOptions *method);
/* Whether that is the policy's own base model. */
bool method_samples_base(const MethodOptions *method);

/* Checks the method's options and the file in skills.init without any model. */
bool method_check(const MethodOptions *method, const RunInfo *run, bool trains, Error *err);

/* About the largest that its saved memory becomes, or 0 if it has none. */
double method_estimate_bytes(const MethodOptions *method, const RunInfo *run, int n_groups);

/* *out is NULL for a method with no memory. Borrows the rest. */
bool method_create(Memory **out, const MethodOptions *method, const RunInfo *run,
                   ModelClient *client, Error *err);

/* True with this chance. It depends on the seed and the step alone, so ranks and resumed runs
 * agree. */
bool step_draws(const RunInfo *run, int step, const char *what, double chance);
/* Whether a step that sees the memory is trained as if it had not. */
bool step_is_off_policy(const MemoryOptions *options, const RunInfo *run, int step);

#endif
