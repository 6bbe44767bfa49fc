#include "skillbank/d2skill/selection.h"

#include "skillbank/d2skill/credit.h"

static const Episode *worst_failure(const Group *group) {
    const Episode *worst = NULL;
    double lowest = 1;
    for (const Episode *episode = group->episodes; episode < group->episodes + group->n_episodes;
         episode++) {
        double outcome = episode_outcome(episode, group);
        if (counts_in_skill_arm(episode) && outcome < lowest) worst = episode, lowest = outcome;
    }
    return worst;
}

static const Episode *first_success(const Group *group) {
    for (int e = 0; e < group->n_episodes; e++)
        if (episode_outcome(&group->episodes[e], group) == 1) return &group->episodes[e];
    return NULL;
}

EpisodePair selection_choose(const Group *group, double threshold) {
    if (skill_arm_success(group) >= threshold) return (EpisodePair){0};
    return (EpisodePair){.failure = worst_failure(group), .success = first_success(group)};
}
