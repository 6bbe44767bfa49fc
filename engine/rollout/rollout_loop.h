/* rollout_loop.h: runs groups of episodes to their ends, with continuous batching.
 *
 * There is no barrier between turns. Between two passes of the model the event loop runs, and
 * every episode whose environment has answered joins the next pass. */
#ifndef ROLLOUT_ROLLOUT_LOOP_H
#define ROLLOUT_ROLLOUT_LOOP_H
#include <uv.h>

#include "engine/inference/scheduler.h"
#include "engine/rollout/episode.h"
#include "engine/rollout/memory.h"
#include "engine/rollout/prompt.h"

/* All borrowed. */
typedef struct {
    uv_loop_t *loop;
    Env *env;
    Memory *memory; /* may be NULL if there is no skill arm */
    Scheduler *scheduler;
    const Prompter *prompter;
    float temperature;
    const char *activity; /* for the live bar */
    bool forks;           /* by Memory.fork */
    bool same_noise;  /* for the k-th rollouts of both arms, so that only their prompts differ */
    int trial;        /* with `same_noise`, says which */
    double *recall_s; /* grows by the time spent in Memory.recall and Memory.fork */
} RolloutLoop;

/* Fills in the episodes of `groups`, and any twins, after scheduler_set_weights. A failure of the
 * environment, or a prompt that is too long, ends just that episode, with its `error` set.
 *
 * The `early` groups, if any, play only up to their turn limits, and may be passed again as either
 * kind. An episode of theirs that pauses keeps its environment if there is room. Otherwise, and
 * after an error that was not its own, it is rewound, to be replayed. */
bool rollout_loop_run(const RolloutLoop *rollout_loop, Groups *groups, Groups *early, Error *err);
/* Releases the environments of all paused episodes, which cannot go on afterwards. */
void rollout_loop_release(Env *env);

#endif
