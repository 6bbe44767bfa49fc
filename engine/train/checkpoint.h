/* checkpoint.h: checkpoints/step-N of a run folder: a PEFT adapter, and all else that resuming
 * needs. One is written under another name and then renamed, so it appears whole or not at all. */
#ifndef TRAIN_CHECKPOINT_H
#define TRAIN_CHECKPOINT_H
#include "engine/train/agent.h"

bool checkpoint_save(const Agent *agent, int step, Error *err);

/* Sets *path to the newest checkpoint of a run folder, for the caller to free, or to NULL. */
bool checkpoint_find_newest(char **path, const char *run_dir, Error *err);
bool checkpoint_is_one(const char *path);

/* Fails on a format version that this program does not know. */
bool checkpoint_read_step(int *step, const char *path, Error *err);
/* Restores the adapter, the optimiser and the memory. */
bool checkpoint_resume(const Agent *agent, const char *path, Error *err);
/* Restores just the memory, which may be NULL. */
bool checkpoint_load_memory(Memory *memory, const char *path, Error *err);

#endif
