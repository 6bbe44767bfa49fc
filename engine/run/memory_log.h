/* memory_log.h: RUN/skills, which has a file of the memory after each step. A memory that is small
 * beside the step's episodes is written whole. A larger one is written whole as seldom as keeps the
 * folder in proportion to the episodes, and as the step's changes in between (docs/runs.md). */
#ifndef RUN_MEMORY_LOG_H
#define RUN_MEMORY_LOG_H
#include "engine/base/json_changes.h"
#include "engine/rollout/memory.h"

/* Set `run_dir`, which is borrowed, and leave the rest zero. */
typedef struct {
    const char *run_dir;
    JsonDocument state; /* Memory.save as of the last recorded step */
    bool is_on_disk;    /* that step's file gives it, so the next may build on it */
} MemoryLog;

/* For a memory that was restored to that step. */
void memory_log_resume(MemoryLog *log, const Memory *memory, int step);
void memory_log_free(MemoryLog *log);

/* The file of the step that the memory has just applied. The caller writes it and then hands it to
 * memory_log_advance, or deletes it. */
cJSON *memory_log_make_file(const MemoryLog *log, const Memory *memory, int step, bool is_last,
                            size_t n_episode_bytes);
void memory_log_advance(MemoryLog *log, cJSON *file);

/* Before the files from `step` on are moved away: makes the first of them whole. */
bool memory_log_detach(const MemoryLog *log, int step, Error *err);

/* About the most that so many steps write, with episodes of that size in each. */
double memory_log_estimate_bytes(int n_steps, double memory_bytes, double episode_bytes);

/* Reads a JSON file. If it holds a step's changes, *out is the whole memory, made from the files
 * beside it. The caller deletes *out, which is NULL on failure. */
bool memory_log_read(cJSON **out, const char *path, Error *err);

#endif
