/* trainer.h: the loop over steps, with its validations, records and checkpoints. */
#ifndef TRAIN_TRAINER_H
#define TRAIN_TRAINER_H
#include "engine/train/agent.h"

/* Restores run.dir's newest checkpoint if there is one, and readies the folder. *n_done is that
 * checkpoint's step, or 0. After a failure the folder's records are as they were. */
bool trainer_prepare(const Agent *agent, int *n_done, Error *err);
/* Runs the steps that are left. */
bool trainer_run(const Agent *agent, int n_done, Error *err);

#endif
