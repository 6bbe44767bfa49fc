/* arms.h: which rollouts of a group see skills, and which of those a bank learns from. */
#ifndef SKILLBANK_ARMS_H
#define SKILLBANK_ARMS_H
#include "engine/rollout/episode.h"

static inline Arm arm_of_rollout(int rollout, int group_size) {
    return rollout < group_size / 2 ? ARM_BASELINE : ARM_SKILL;
}

static inline bool counts_in_skill_arm(const Episode *episode) {
    return episode->arm == ARM_SKILL && !episode->error;
}

#endif
