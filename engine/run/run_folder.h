/* run_folder.h: what a run records in run.dir, checkpoints apart, and the lock on it. */
#ifndef RUN_RUN_FOLDER_H
#define RUN_RUN_FOLDER_H
#include "engine/base/json.h"

#define RUN_CONFIG_FILE "config.json"
#define RUN_METRICS_FILE "metrics.jsonl"
#define RUN_HISTORY_FILE "settings-history.jsonl"
#define RUN_EVALS_FILE "evals.jsonl"
#define RUN_PROMPT_FORMAT_FILE "prompt-format.json"
#define RUN_LOCK_FILE ".lock"

/* "RUN/part/step-000001suffix", for the caller to free. */
char *run_folder_step_path(const char *run_dir, const char *part, int step, const char *suffix);
/* The file that memory_log.h describes, likewise. */
char *run_folder_memory_path(const char *run_dir, int step);
/* Appends the steps that have a path in `part`, oldest first. A missing `part` has none. */
bool run_folder_list(Ids *steps, const char *run_dir, const char *part, const char *suffix,
                     Error *err);

/* Makes the folder `path` whole or not at all, by filling the empty folder `scratch` and renaming
 * it. */
typedef bool FolderWriter(const void *user, const char *scratch, Error *err);
bool run_folder_write_whole(const char *path, const char *scratch, FolderWriter *write,
                            const void *user, Error *err);

/* Moves what was recorded from `next_step` on to RUN/replaced/N, with copies of the run's metrics,
 * evaluations, config and history. */
bool run_folder_set_aside(const char *run_dir, int next_step, Error *err);
/* Moves RUN/name, if there is one, to a new RUN/replaced/N, as it may be the user's. */
bool run_folder_vacate(const char *run_dir, const char *name, Error *err);
/* Makes an empty metrics.jsonl if there is none. */
bool run_folder_begin_metrics(const char *run_dir, Error *err);

/* Each may be NULL. The metrics are written last. */
typedef struct {
    const Text *episodes, *validation, *reflections;
    const cJSON *memory, *metrics;
} StepRecord;

bool run_folder_add(const char *run_dir, int step, const StepRecord *record, Error *err);

/* Calls `visit` on each whole line of metrics.jsonl, if there is one, with the line's text. */
typedef void MetricsVisitor(void *user, const cJSON *metrics, const char *line, size_t n_bytes);
bool run_folder_read_metrics(const char *run_dir, MetricsVisitor *visit, void *user, Error *err);

/* evals.jsonl has a line for each result of `eval`: the metrics, their "step", the "date", and the
 * "overrides" of the run's settings, by dotted key. */
bool run_folder_add_eval(const char *run_dir, const cJSON *metrics, const cJSON *overrides,
                         Error *err);
/* Appends each whole line, if there is such a file, to the list `evals`. */
bool run_folder_read_evals(cJSON *evals, const char *run_dir, Error *err);

/* Makes run.dir and takes it for this process, until the caller closes *lock, which is otherwise
 * -1. Fails if another process has it. */
bool run_folder_lock(int *lock, const char *run_dir, Error *err);

/* The same failure, early and cheaply, taking and making nothing. */
bool run_folder_check_free(const char *run_dir, Error *err);

/* Fails if run.dir is no longer the folder of `lock` and of this text of its history. */
bool run_folder_check_held(int lock, const char *history, const char *run_dir, Error *err);

#endif
