/* methods.h: the Memory behind each value of the `method` setting, and the options that all share.
 */
#ifndef SKILLBANK_METHODS_H
#define SKILLBANK_METHODS_H
#include "engine/rollout/memory.h"
#include "engine/rollout/options.h"
#include "skillbank/d2skill/options.h"
#include "skillbank/empo2/options.h"

typedef struct {
    char *init;
    bool frozen;
    double off_policy_share;
} MemoryOptions;

extern const ConfigRow MEMORY_ROWS[];

/* Depends on the seed and the step alone, so ranks and resumed runs agree. */
bool step_draws(const RunInfo *run, int step, const char *what, double chance);
/* Whether a step that sees the memory is trained as if it had not. */
bool step_is_off_policy(const MemoryOptions *options, const RunInfo *run, int step);

typedef enum { METHOD_GRPO, METHOD_D2SKILL, METHOD_EMPO2, METHOD_HYBRID, METHOD_SFT } Method;
extern const char *const METHOD_NAMES[];

typedef struct {
    Method kind;
    MemoryOptions memory;
    SkillOptions skills;
    TipOptions tips;
} MethodOptions;

extern const ConfigRow METHOD_ROWS[];

/* Whether the method needs ModelClient.embed, and so the model in skills.embedder. */
bool method_embeds(const MethodOptions *method);
/* Whether training calls the reflector. */
bool method_reflects(const MethodOptions *method);

/* Checks the method's options and the file in skills.init without any model. */
bool method_check(const MethodOptions *method, const RunInfo *run, bool trains, Error *err);

/* *out is NULL for a method with no memory. Borrows the rest. */
bool method_create(Memory **out, const MethodOptions *method, const RunInfo *run,
                   ModelClient *client, Error *err);

#endif
