/* arms.h: which rollouts of a group see skills, and which of those a bank learns from. */
#ifndef SKILLBANK_D2SKILL_ARMS_H
#define SKILLBANK_D2SKILL_ARMS_H
#include "engine/rollout/episode.h"
#include "skillbank/d2skill/options.h"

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

#endif
