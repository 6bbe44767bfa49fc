/* backlog.h: what one step's rollouts leave to the next: the groups that have been started early,
 * and the lengths of those that have ended.
 *
 * A checkpoint holds it packed (see packing.h) as: the format's version, the Lengths,
 * rollout.max_staleness and, unless that is 0, the number of ranks and each carried group, by step
 * and index: its rank, the turns that it may yet play, and the record of each episode (see
 * replay.h). */
#ifndef TRAIN_BACKLOG_H
#define TRAIN_BACKLOG_H
#include "engine/train/lengths.h"

/* All zeros is closed. */
typedef struct {
    bool is_open;
    Lengths lengths;
    int last_step;       /* whose first batch has been started, or 0 */
    Groups early;        /* this rank's, by step and index */
    size_t n_turns_left; /* that this rank's may yet play */
} Backlog;

/* Opens it from the engine's `packed_backlog`, if that is not empty. `candidates` are the empty
 * groups of all ranks that it may hold, by step and index. Groups that were started with another
 * rollout.max_staleness are dropped. */
bool backlog_open(Backlog *backlog, const RolloutContext *context, Groups *candidates, Error *err);
/* After the rollouts of a step, on every rank: renews `packed_backlog` on rank 0. */
void backlog_pack(Backlog *backlog, const RolloutContext *context);
/* Before the environment closes. */
void backlog_close(Backlog *backlog, const RolloutContext *context);

#endif
