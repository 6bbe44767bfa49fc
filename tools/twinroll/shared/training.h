/* training.h: what `train` and `sft` share. */
#ifndef SHARED_TRAINING_H
#define SHARED_TRAINING_H
#include "engine/train/trainer.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/launch.h"
#include "tools/twinroll/shared/runtime.h"

/* As args_read_settings. A run's own config goes on in the folder where it lies, even if the run
 * was copied or moved. What the command leaves out is as the run has it, if that has steps. From
 * now on a signal ends the process with status 75. */
bool training_read_settings(Settings *settings, const Args *args, Error *err);

/* Starts or resumes the run, and returns the exit status. */
int training_run(const Launch *launch, const Runtime *runtime, Algorithm *algorithm);

#endif
