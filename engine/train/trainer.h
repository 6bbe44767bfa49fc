/* trainer.h: the loop over steps, with its validations, records and checkpoints. */
#ifndef TRAIN_TRAINER_H
#define TRAIN_TRAINER_H
#include "engine/train/agent.h"

typedef struct Trainer Trainer;

/* Takes run.dir, and restores its newest checkpoint if there is one. After a failure the folder's
 * records are as they were. Borrows `agent`. */
bool trainer_create(Trainer **out, const Agent *agent, Error *err);
/* Accepts NULL. */
void trainer_destroy(Trainer *trainer);

/* Runs the steps that are left. */
bool trainer_run(Trainer *trainer, Error *err);

#endif
