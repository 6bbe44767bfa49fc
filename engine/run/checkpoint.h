/* checkpoint.h: what a checkpoint holds: a PEFT adapter, all else that resuming needs, and their
 * checksums. */
#ifndef RUN_CHECKPOINT_H
#define RUN_CHECKPOINT_H
#include "engine/train/rollout_context.h"

#define CHECKPOINT_MEMORY_FILE "memory.json"
#define CHECKPOINT_STATE_FILE "state.json"

/* A checkpoint in host memory, which can be written while the device goes on. All zeros is none. */
typedef struct {
    int step, n_updates;
    const Adapter *adapter; /* for its shapes */
    float *params, *moment1, *moment2;
    cJSON *memory;
    Habits habits;
} Snapshot;

/* Whether the adapter has grown so far that its logits may overflow. It is then of no use. */
bool checkpoint_has_diverged(const Engine *engine);

/* Replaces the snapshot, and takes over `memory`, the Memory's saved state or NULL. After a failure
 * its step is 0. */
bool snapshot_take(Snapshot *snapshot, const Engine *engine, cJSON *memory, int step, Error *err);
void snapshot_free(Snapshot *snapshot);

/* Into an empty folder. */
bool checkpoint_write(const Snapshot *snapshot, const char *path, Error *err);

bool checkpoint_is_one(const char *path);
/* Fails on a format version that this program does not know, on a file that cannot be read, and on
 * damage, which alone sets *is_damaged. */
bool checkpoint_verify(const char *path, bool *is_damaged, Error *err);

/* These take a verified checkpoint. */

bool checkpoint_read_step(int *step, const char *path, Error *err);
/* Restores the adapter, the optimiser and the memory. */
bool checkpoint_resume(const RolloutContext *context, const char *path, Error *err);
/* Restores just what the run had seen of its environment. */
bool checkpoint_load_habits(Engine *engine, const char *path, Error *err);
/* Restores just the memory, which may be NULL. */
bool checkpoint_load_memory(const RolloutContext *context, const char *path, Error *err);

#endif
