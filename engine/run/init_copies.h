/* init_copies.h: a run's own copies of lora.init and skills.init, which may change or go. The run's
 * config.json goes on naming the originals. */
#ifndef RUN_INIT_COPIES_H
#define RUN_INIT_COPIES_H
#include "engine/run/checkpoint.h"

/* What was read from the originals, and the run has yet to copy. All zeros is nothing. */
typedef struct {
    const char *run_dir;
    const Adapter *adapter;
    float *params;
    cJSON *memory;
} InitCopies;

/* Makes `recorded` name the originals in place of their copies. */
void init_copies_name_originals(Config recorded, Config stored, bool has_steps);
/* Before training or resuming changes the state. `recorded` names the originals. */
InitCopies init_copies_take(const TrainState *state, Config used, Config recorded);
bool init_copies_write(const InitCopies *copies, Error *err);
void init_copies_free(InitCopies *copies);

/* For a run that stopped before its first step: takes the copy of an original that is gone. */
void init_copies_recover(Config config, Config stored, bool has_memory);
/* For a run that has steps and the settings `stored`: refuses other originals, and makes both
 * settings name what the run holds in their place. With a KL reference, a checkpoint cannot stand
 * in for lora.init. */
bool init_copies_redirect(Config config, Config stored, bool has_reference, bool has_memory,
                          Error *err);

#endif
