/* rl.h: the Algorithm of `train`: a step of play, whose episodes are logged. It gives up on
 * an environment that keeps failing. */
#ifndef TRAIN_RL_H
#define TRAIN_RL_H
#include "engine/train/trainer.h"

typedef struct {
    Algorithm algorithm;
    const RolloutContext *context;
    int n_lost_steps; /* in a row, in which most episodes ended in an error */
} Rl;

/* Borrows `context`. */
Rl rl_make(const RolloutContext *context);

#endif
