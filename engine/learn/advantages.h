/* advantages.h: turns the rewards of groups of trajectories into advantages and paired credits.
 * The device normalises within each group, as Outcomes defines; an estimator may go on from there.
 */
#ifndef LEARN_ADVANTAGES_H
#define LEARN_ADVANTAGES_H
#include "engine/config/config.h"
#include "engine/model/arena.h"
#include "engine/trajectory/trajectory.h"

typedef enum { SCALE_BY_GROUP, SCALE_NONE } RewardScale;

typedef struct {
    unsigned estimator; /* its place in the table of advantages.c */
    RewardScale scale_rewards;
    double graph_gamma, gigpo_gamma, gigpo_weight, penalty;
} AdvantageOptions;

extern const ConfigRow ADVANTAGE_ROWS[];

/* Fails if the options contradict each other. */
bool advantages_check(const AdvantageOptions *options, Error *err);

/* Device buffers, for so many groups, trajectories and calls at a time. */
typedef struct {
    Device *device;
    const AdvantageOptions *options;
    size_t max_groups, max_trajectories, max_calls;
    int32_t *starts;
    Outcome *outcomes;
    uint8_t *invalid;
    GroupCredit *group_credits;
    EpisodeCredit *credits;
    float *call_advantages;
} Advantages;

/* Borrows `options`. */
Advantages advantages_lay_out(Arena *arena, const AdvantageOptions *options, size_t max_groups,
                              size_t max_trajectories, size_t max_calls);

/* Sets each group's `paired` and `credit`, each trajectory's `credit` and each call's `advantage`,
 * and adds `credit_weight` times a trajectory's credit to its `intrinsic`. Takes as many groups at
 * a time as the buffers hold, and fails if one group alone is too large for them. */
bool advantages_assign(const Advantages *advantages, TrajectoryGroups *groups, double credit_weight,
                       Error *err);

#endif
