/* activity.h: what a step did with the bank, as metrics, and warnings when the bank lies idle. */
#ifndef SKILLBANK_D2SKILL_ACTIVITY_H
#define SKILLBANK_D2SKILL_ACTIVITY_H
#include "skillbank/d2skill/reflection.h"
#include "skillbank/d2skill/usage.h"

/* Of one step. */
typedef struct {
    Usage usage;
    ReflectionCounts reflection;
    size_t n_credited, n_pruned;
} Activity;

/* Steps in a row on which something had its chance and did nothing. */
typedef struct {
    int n_steps;
    bool ever_worked;
} IdleSpell;

/* Starts as all zeros. It decides nothing but warnings, so checkpoints leave it out. */
typedef struct {
    IdleSpell selection, reflector, retrieval[N_POOLS];
    double best_cosine[N_POOLS]; /* during each spell in `retrieval` */
} IdleWatch;

void activity_report(cJSON *metrics, const Activity *activity, const Bank *bank);

/* Called once a step. Logs one warning for each idle spell, with its cause. */
void activity_watch(IdleWatch *watch, const Activity *activity, const Bank *bank,
                    const Reflector *reflector, const SkillOptions *options, bool is_last_step);

#endif
