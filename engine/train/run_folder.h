/* run_folder.h: what a run records in run.dir, checkpoints apart. */
#ifndef TRAIN_RUN_FOLDER_H
#define TRAIN_RUN_FOLDER_H
#include "engine/train/agent.h"

#define RUN_CONFIG_FILE "config.json"
#define RUN_METRICS_FILE "metrics.jsonl"

/* "RUN/part/step-000001suffix", for the caller to free. */
char *run_folder_step_path(const char *run_dir, const char *part, int step, const char *suffix);
/* The step in such a file name, or 0 if it is not one. */
int run_folder_step_of(const char *name, const char *suffix);

/* Writes config.json, and removes what an interrupted run recorded from `next_step` on. */
bool run_folder_begin(const Settings *settings, int next_step, Error *err);

/* The step's episodes, and the memory as it now is. */
bool run_folder_add_step(const Agent *agent, const Groups *groups, int step, Error *err);
bool run_folder_add_metrics(const Settings *settings, const cJSON *metrics, Error *err);

#endif
