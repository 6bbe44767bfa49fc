/* state_graph.h: credit on the graph of the states that a group visited, after GRAFT (arXiv
 * 2609.28963).
 *
 * Calls with one `state` are a node, and those that also share an `action` an edge. Q(s, a) is the
 * mean of r + gamma V(s') over the edge's calls, and V(s) the mean of Q over the node's edges.
 * After a trajectory's last call V is 0. A call's score is its Q, less the penalty if it is
 * invalid, and its advantage is that score normalised among the calls of its node. */
#ifndef LEARN_STATE_GRAPH_H
#define LEARN_STATE_GRAPH_H
#include "engine/trajectory/trajectory.h"

/* Replaces the advantage of every call of the group's trajectories. `gamma` is below 1. */
void state_graph_credit(TrajectoryGroup *group, double gamma, double penalty);

/* For forked twins: the graph includes the group's twins, and calls with nothing to teach are
 * marked `skipped`.
 * - A group whose rollouts all succeeded, and have no advantage yet, gets none.
 * - Where a winning twin first does better, it has beaten the whole group, so its advantage is at
 *   least that of one win among the group's rollouts.
 * - A call that is alone in its node has nothing to be compared with. A rollout's keeps the
 *   advantage it has. A winning twin's is distilled if it has a teacher, and else takes that lead.
 * - A twin with a shortfall is not in the graph. Its first call loses that share of a lead, so that
 *   actions which win only by luck gain nothing on average.
 * - No other steered call is trained against, since the policy did not choose it. */
void state_graph_credit_twins(TrajectoryGroup *group, double gamma, double penalty,
                              double distil_weight);

#endif
