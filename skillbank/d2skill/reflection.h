/* reflection.h: chooses the groups to reflect on, and turns a reflector's output into skills. */
#ifndef SKILLBANK_D2SKILL_REFLECTION_H
#define SKILLBANK_D2SKILL_REFLECTION_H
#include "engine/rollout/memory.h"
#include "skillbank/d2skill/bank.h"
#include "skillbank/d2skill/d2skill.h"

typedef struct {
    size_t n_groups; /* reflected on */
    size_t n_added, n_duplicates;
    bool calls_api;
    ApiUsage usage;      /* if so */
    const char *failure; /* the first group's that has one, borrowed from the items; or NULL */
} ReflectionCounts;

/* Set the reflector, which it owns, and leave the rest zero. */
typedef struct {
    Reflector *reflector;
    /* Between reflection_review and reflection_conclude, for each group reflected on: */
    size_t n;
    struct FailedGroup *groups;
    RolloutPair *pairs;
    Reflection *reflections;
} PendingReflections;

/* Starts to reflect on this rank's share of the step's first skills.reflect_groups groups whose
 * skill arm did badly. `items` has an object for each group. It and the groups are borrowed until
 * the end of reflection_conclude. */
bool reflection_review(PendingReflections *self, cJSON *items, const Groups *groups,
                       ModelClient *client, const SkillOptions *options, Error *err);

/* Waits for the reflector, and gives each of those groups' items a "lesson": an object with a
 * "task" skill, a "step" skill, both or neither. Warns of its failures. */
bool reflection_conclude(PendingReflections *self, Error *err);
/* At any time. */
void pending_reflections_free(PendingReflections *self);

/* Adds the skills of the reflections in `items`. */
bool reflection_apply(Bank *bank, ReflectionCounts *counts, const cJSON *items, int step,
                      Error *err);

#endif
