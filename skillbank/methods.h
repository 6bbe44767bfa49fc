/* methods.h: the Memory behind each value of the `method` setting. */
#ifndef SKILLBANK_METHODS_H
#define SKILLBANK_METHODS_H
#include "engine/rollout/memory.h"
#include "skillbank/d2skill/options.h"
#include "skillbank/empo2/options.h"
#include "skillbank/memory_options.h"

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
