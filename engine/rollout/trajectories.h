/* trajectories.h: from episodes to the trajectories that learning sees, and the credit back. */
#ifndef ROLLOUT_TRAJECTORIES_H
#define ROLLOUT_TRAJECTORIES_H
#include "engine/rollout/prompt.h"

/* Appends a trajectory for each episode, and for each twin that is `kept`, which borrows its tokens
 * and texts. A twin's turn that saw the memory, and with `without_memory` any such turn, is
 * off-policy, on its prompt rendered again without it. The caller frees `out`, also after a
 * failure. */
bool rollout_make_trajectories(TrajectoryGroups *out, Groups *groups, const Prompter *prompter,
                               bool without_memory, Error *err);
/* The one that was made of group_played(group, e), or NULL if none was. */
Trajectory *rollout_find_trajectory(const TrajectoryGroup *made, const Group *group, size_t e);
/* Copies the credits and advantages back to the episodes, for the memory and the log. */
void rollout_record_advantages(Groups *groups, const TrajectoryGroups *scored);

#endif
