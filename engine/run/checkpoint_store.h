/* checkpoint_store.h: the checkpoints of a run folder. Each is made, and removed, under another
 * name, so that one with a step's name is whole. */
#ifndef RUN_CHECKPOINT_STORE_H
#define RUN_CHECKPOINT_STORE_H
#include "engine/run/checkpoint.h"

/* For the caller to free. */
char *checkpoint_store_path(const char *run_dir, int step);
/* Appends the steps that have a checkpoint, oldest first. */
bool checkpoint_store_list(Ids *steps, const char *run_dir, Error *err);

/* Sets *step to that of the newest undamaged checkpoint, warning of newer ones, or to 0 if the run
 * has no checkpoint. Fails if all are damaged. */
bool checkpoint_store_find(int *step, const char *run_dir, Error *err);

typedef struct {
    char *path;    /* verified; NULL if there is none */
    char *run_dir; /* NULL for a checkpoint that lies in no run */
    int step;
} FoundCheckpoint;

/* Finds what a user means by `folder`: that checkpoint, or that run's newest whole one. With
 * `resolves`, links are followed now, since a live run may move RUN/best. The caller frees both
 * strings, also after a failure. */
bool checkpoint_find(FoundCheckpoint *found, const char *folder, bool resolves, Error *err);

bool checkpoint_store_add(const char *run_dir, const Snapshot *snapshot, Error *err);
/* Removes what a kill left of a save, or of a checkpoint that was being removed. */
bool checkpoint_store_clean(const char *run_dir, Error *err);
/* Renames those after `step`, which checkpoint_store_find passed over, to step-N.damaged or, if
 * that is taken, to step-N.damaged-2 and so on. */
bool checkpoint_store_rewind(const char *run_dir, int step, Error *err);

/* The step that the link RUN/best leads to, or 0. */
int checkpoint_store_read_best(const char *run_dir);
/* Notes that the link is leaving a checkpoint that nothing has beaten. */
bool checkpoint_store_mark_former_best(const char *run_dir, int step, Error *err);
bool checkpoint_store_list_former_bests(Ids *steps, const char *run_dir, Error *err);

/* Neither of these is worth ending a run for, so they only warn: some file systems have no links,
 * and NFS removes no folder while a file in it is being read. A step of 0 means no best. */

/* Points the link RUN/best at a checkpoint. Never replaces a user's file. */
void checkpoint_store_link_best(const char *run_dir, int step);
/* Keeps the newest `n_kept`, or all for 0, and `bests`. */
void checkpoint_store_prune(const char *run_dir, int n_kept, const Ids *bests);

#endif
