/* step.h: one step of RL: roll out, score, update. It knows no method by name. */
#ifndef TRAIN_STEP_H
#define TRAIN_STEP_H
#include "engine/train/backlog.h"
#include "engine/train/trainer.h"

/* The Algorithm of `train`: rl_train, with its episodes logged. It gives up on an environment that
 * keeps failing. */
typedef struct {
    Algorithm algorithm;
    const RolloutContext *context;
    int n_lost_steps; /* in a row, in which most episodes ended in an error */
    Backlog backlog;
} Rl;

/* Borrows `context`, which must stay open until rl_free. */
Rl rl_make(const RolloutContext *context);
void rl_free(Rl *self);
/* Fills this rank's `groups`, which the caller frees, and adds to `metrics`. What a step does
 * depends only on the settings, its number, the weights, the optimiser, the memory and the backlog.
 */
bool rl_train(Rl *self, Groups *groups, cJSON *metrics, int number, Error *err);

#endif
