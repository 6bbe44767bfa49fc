/* credit.h: which rollouts of a group see skills, and the utility updates that a group gives the
 * skills it retrieved. */
#ifndef SKILLBANK_D2SKILL_CREDIT_H
#define SKILLBANK_D2SKILL_CREDIT_H
#include "engine/rollout/episode.h"
#include "skillbank/d2skill/bank.h"
#include "skillbank/d2skill/d2skill.h"

static inline bool keeps_utilities(const SkillOptions *options) {
    return options->utility != UTILITY_OFF;
}

/* The arm is there to measure utilities against, and goes with them. */
static inline bool has_baseline_arm(const SkillOptions *options) {
    return options->baseline && keeps_utilities(options);
}

static inline Arm arm_of_rollout(const SkillOptions *options, int rollout, int group_size) {
    return has_baseline_arm(options) && rollout < group_size / 2 ? ARM_BASELINE : ARM_SKILL;
}

static inline bool counts_in_skill_arm(const Episode *episode) {
    return episode->arm == ARM_SKILL && episode_counts(episode);
}

/* The mean outcome; 0 if errors left the arm empty. */
static inline double skill_arm_success(const Group *group) {
    int n_episodes = 0;
    double sum = 0;
    for (int e = 0; e < group->n_episodes; e++) {
        if (!counts_in_skill_arm(&group->episodes[e])) continue;
        n_episodes++;
        sum += episode_outcome(&group->episodes[e], group);
    }
    return sum / MAX(n_episodes, 1);
}

/* The group's utility updates in order, as a new array of {skill_id, credit}: the group's credit
 * for each task skill, then each skill rollout's for each of its step skills. With no baseline
 * arm, a credit is success itself. There are none if errors left an arm empty, or with
 * skills.utility=off. */
cJSON *credit_review(const Group *group, const SkillOptions *options);

/* Appends one to such an array. */
void credit_add(cJSON *credits, const char *id, double credit);

/* Makes those updates, and adds their number to *n_credited. Skills that are gone get none. */
bool credit_apply(Bank *bank, size_t *n_credited, const cJSON *credits, double beta, int step,
                  Error *err);

#endif
