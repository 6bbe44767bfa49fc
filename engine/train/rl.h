/* rl.h: the Course of `train`: a step of play, whose episodes are logged. It gives up on
 * an environment that keeps failing. */
#ifndef TRAIN_RL_H
#define TRAIN_RL_H
#include "engine/train/trainer.h"

typedef struct {
    Course course;
    const Agent *agent;
    int n_lost_steps; /* in a row, in which most episodes ended in an error */
} Reinforcement;

/* Borrows `agent`. */
Reinforcement reinforcement_make(const Agent *agent);

#endif
