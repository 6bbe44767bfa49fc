/* reflection.h: runs the reflector on the episodes that a method chooses, and turns its output into
 * skills. The three stages belong in a Memory's `review`, `conclude` and `apply`. */
#ifndef SKILLBANK_D2SKILL_REFLECTION_H
#define SKILLBANK_D2SKILL_REFLECTION_H
#include "engine/rollout/memory.h"
#include "skillbank/d2skill/bank.h"
#include "skillbank/d2skill/d2skill.h"

/* What to reflect on in a group. Each is one of its rollouts or twins. */
typedef struct {
    const Episode *failure; /* NULL leaves the group out */
    const Episode *success; /* or NULL */
    bool cuts_loops; /* the reflector does not see the success's ways back to an earlier state */
} EpisodePair;

typedef struct {
    size_t n_groups; /* reflected on */
    size_t n_added, n_duplicates;
    bool calls_api;
    ApiUsage usage;      /* if so */
    const char *failure; /* the first group's that has one, borrowed from the items; or NULL */
} ReflectionCounts;

/* As bank_add, for a skill from the lesson in `item`. */
typedef bool LessonAdder(Bank *bank, PoolKind kind, Skill skill, const char *key,
                         const cJSON *item);

typedef struct {
    LessonAdder *add; /* NULL for bank_add */
    const SkillOptions *options;
    ModelClient *client;
    Reflector *reflector;
    ApiHealth api_health;
    Text log; /* of the last reflection_apply, for Memory.reflection_log */
    /* Between reflection_review and reflection_conclude, for each group reflected on: */
    size_t n;
    struct FailedGroup *groups;
    RolloutPair *pairs;
    Reflection *reflections;
} Reflections;

/* Borrows both, and does not use `client` yet. */
Reflections reflections_make(const SkillOptions *options, ModelClient *client);
/* At any time. */
void reflections_free(Reflections *self);

/* Starts to reflect on this rank's share of the step's first skills.reflect_groups groups that have
 * a failure in `chosen`. Every rank calls it. `chosen` has a pair for each group, and `items` an
 * object. The items and the groups are borrowed until the end of reflection_conclude. */
bool reflection_review(Reflections *self, cJSON *items, const Groups *groups,
                       const EpisodePair *chosen, Error *err);

/* Waits for the reflector, and gives each of those groups' items a "lesson": an object with a
 * "task" skill, a "step" skill, both or neither, as far as skills.pools has them. Warns of its
 * failures. It also sets the items' "api", "failure" and "log". */
bool reflection_conclude(Reflections *self, Error *err);

/* Adds the skills in the items of all ranks. Fails if api_health_check does. */
bool reflection_apply(Reflections *self, Bank *bank, ReflectionCounts *counts, const cJSON *items,
                      int step, Error *err);

#endif
