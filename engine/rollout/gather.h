/* gather.h: puts together what the ranks have for each of their groups, in the order of
 * Group.index, whichever rank played it. `groups` are this rank's. */
#ifndef ROLLOUT_GATHER_H
#define ROLLOUT_GATHER_H
#include "engine/cluster/cluster.h"
#include "engine/rollout/episode.h"

/* Returns the items of all groups, for the caller to free. */
void *groups_all_gather(Cluster *cluster, const Groups *groups, const void *items,
                        size_t item_bytes, size_t *n_all);
/* The same for a JSON array, which it takes over. */
cJSON *groups_all_gather_json(Cluster *cluster, const Groups *groups, cJSON *items);
/* The same for a line to each episode, but only rank 0's `lines` become the whole list. */
void groups_gather_lines(Cluster *cluster, const Groups *groups, Text *lines);

#endif
