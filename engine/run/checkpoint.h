/* checkpoint.h: saving, finding and loading checkpoints. One holds a PEFT adapter or the ranks'
 * shards of all the weights, all else that resuming needs, and their checksums. */
#ifndef RUN_CHECKPOINT_H
#define RUN_CHECKPOINT_H
#include "engine/learn/optimiser.h"
#include "engine/rollout/memory.h"
#include "engine/rollout/stats.h"
#include "engine/run/shard_saver.h"

#define CHECKPOINT_MEMORY_FILE "memory.json"
#define CHECKPOINT_BACKLOG_FILE "backlog.bin"
#define CHECKPOINT_STATE_FILE "state.json"

enum { CHECKPOINT_ARRAYS = 3 }; /* of fp32: what is trained, and its two moments */

/* What changes as a run trains. All borrowed. */
typedef struct {
    Optimiser *optimiser; /* with what it trains */
    ShardSaver *saver;    /* NULL with an adapter */
    Memory *memory;       /* or NULL */
    SuccessSignals *success_signals;
    Text *backlog; /* packed; empty where there are no rollouts */
} TrainState;

/* A checkpoint in host memory, which can be written while the device goes on. If all
 * weights are trained, they and the moments stay on the devices. All zeros is none. */
typedef struct {
    int step, n_updates;
    const Adapter *adapter; /* for its shapes */
    float *params, *moment1, *moment2;
    ShardSaver *saver;   /* in place of those */
    const cJSON *memory; /* borrowed */
    cJSON *unvalidated;  /* the step's metrics so far, if its validation is still to come */
    SuccessSignals success_signals;
    Text backlog;
} Snapshot;

/* Finds whether the weights have grown so far that the logits may overflow. They are then of no
 * use. `params` is a host copy of the adapter, or NULL for this rank's shard of all weights. */
bool checkpoint_check_divergence(bool *has_diverged, const Optimiser *optimiser,
                                 const OptimiserOptions *options, const float *params, Error *err);

/* Replaces the snapshot, and takes over `params`, a host copy of any adapter. `memory` is the
 * Memory's saved state or NULL. After a failure its step is 0. */
bool snapshot_take(Snapshot *snapshot, const TrainState *state, float *params, const cJSON *memory,
                   int step, Error *err);
void snapshot_free(Snapshot *snapshot);

bool checkpoint_is_one(const char *path);
/* Fails on a format version that this program does not know, on a file that cannot be read, and on
 * damage, which alone sets *is_damaged. */
bool checkpoint_verify(const char *path, bool *is_damaged, Error *err);

/* These take a verified checkpoint, and hide in its memory the key in the variable `key_env`. */

bool checkpoint_read_step(int *step, const char *path, Error *err);
/* Snapshot.unvalidated, or NULL. */
bool checkpoint_read_unvalidated(cJSON **metrics, const char *path, Error *err);
/* Restores the weights, the optimiser, the backlog and the memory. Every rank calls it. */
bool checkpoint_resume(const TrainState *state, const char *path, const char *key_env, Error *err);
/* Restores just what the run had seen of its environment. */
bool checkpoint_load_success_signals(SuccessSignals *success_signals, const char *path, Error *err);
/* Restores just the memory, which may be NULL. */
bool checkpoint_load_memory(Memory *memory, const char *path, const char *key_env, Error *err);

/* RUN/checkpoints. Each is made, and removed, under another name, so that one with a step's name
 * is whole. */

/* For the caller to free. */
char *checkpoint_path(const char *run_dir, int step);
/* Appends the steps that have a checkpoint, oldest first. */
bool checkpoint_list(Ids *steps, const char *run_dir, Error *err);

/* Sets *step to that of the newest undamaged checkpoint, warning of newer ones, or to 0 if the run
 * has no checkpoint. Fails if all are damaged. */
bool checkpoint_find_newest(int *step, const char *run_dir, Error *err);

typedef struct {
    char *path;    /* verified; NULL if there is none */
    char *run_dir; /* NULL for a checkpoint that lies in no run */
    int step;
} FoundCheckpoint;

/* Finds what a user means by `folder`: that checkpoint, or that run's newest whole one. With
 * `resolves`, links are followed now, since a live run may move RUN/best. The caller frees both
 * strings, also after a failure. */
bool checkpoint_find(FoundCheckpoint *found, const char *folder, bool resolves, Error *err);

bool checkpoint_save(const char *run_dir, const Snapshot *snapshot, Error *err);
/* This rank's part of the save that rank 0 is making. */
bool checkpoint_write_shards(const Optimiser *optimiser, const char *run_dir, Error *err);
/* Removes what a kill left of a save, or of a checkpoint that was being removed. */
bool checkpoint_clean(const char *run_dir, Error *err);
/* Renames those after `step`, which checkpoint_find_newest passed over, to step-N.damaged or, if
 * that is taken, to step-N.damaged-2 and so on. */
bool checkpoint_rewind(const char *run_dir, int step, Error *err);

/* Keeps the newest `n_kept`, or all for 0, and `bests`. It only warns of a failure, since NFS
 * removes no folder while a file in it is being read. */
void checkpoint_prune(const char *run_dir, int n_kept, const Ids *bests);

#endif
