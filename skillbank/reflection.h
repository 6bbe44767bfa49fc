/* reflection.h: chooses the groups to reflect on, and turns a reflector's lessons into skills. */
#ifndef SKILLBANK_REFLECTION_H
#define SKILLBANK_REFLECTION_H
#include "engine/base/settings.h"
#include "engine/rollout/memory.h"
#include "skillbank/reflector.h"

typedef struct {
    size_t n_groups; /* reflected on */
    size_t n_added, n_duplicates;
} ReflectionCounts;

/* Reflects on this rank's share of the step's first skills.reflect_groups groups whose skill arm
 * did badly, and gives each one's item in the array `items` a "lesson": an object with a "task"
 * skill, a "step" skill, both or neither. */
bool reflection_review(cJSON *items, Reflector *reflector, const Groups *groups, Services *services,
                       const Settings *settings, Error *err);

/* Adds the skills of the lessons in `items`. */
bool reflection_apply(Bank *bank, ReflectionCounts *counts, const cJSON *items, int step,
                      Error *err);

#endif
