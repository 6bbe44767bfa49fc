/* shard_saver.h: each rank's part in saving a run that trains all weights.
 *
 * No host holds a copy of that state. The devices hold the last finished step only until the next
 * one's first update, and the new step from when it is recorded. The time between is a critical
 * section, for which a stop waits. So is a save. Every function accepts NULL, for a LoRA run. */
#ifndef RUN_SHARD_SAVER_H
#define RUN_SHARD_SAVER_H
#include "engine/learn/optimiser.h"

/* For batch scripts: its first number is the seconds that a stop may take. */
#define RUN_STOP_SECONDS_FILE ".stop-seconds"

typedef struct ShardSaver ShardSaver;

/* NULL if the optimiser has an adapter. Borrows all. It is freed with free(). */
ShardSaver *shard_saver_create(const Optimiser *optimiser, Watchdog *watchdog, const char *run_dir);

/* Every rank calls these together. A section may be entered again, and is then left once. */
void shard_saver_enter(ShardSaver *saver);
/* Until rank 0 comes here, the others write their shards whenever it asks. */
void shard_saver_leave(ShardSaver *saver);
bool shard_saver_is_critical(const ShardSaver *saver);

/* On rank 0: has every rank write its shards into the checkpoint that is being made. It is called
 * within a critical section, or by the watchdog, or in a job of one rank. */
bool shard_saver_write_all(ShardSaver *saver, Error *err);
/* What the watchdog of another rank does then. */
bool shard_saver_write_own(void *saver, Error *err);

#endif
