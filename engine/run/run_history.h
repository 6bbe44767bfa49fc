/* run_history.h: which settings and inputs each step of a run had.
 *
 * RUN/settings-history.jsonl has flat objects. The first holds every setting, and digests of what
 * the run reads from outside its folder. Each later one holds what changed, and the first `step` to
 * which that applied. */
#ifndef RUN_RUN_HISTORY_H
#define RUN_RUN_HISTORY_H
#include "engine/config/config.h"
#include "engine/rollout/env.h"

/* What an environment and a hook read. All borrowed. */
typedef struct {
    Env *env; /* or NULL */
    const Strings *train_tasks, *validation_tasks;
    const Strings *data;             /* the files and folders that it may read */
    const char *index;               /* a folder that it writes, perhaps among those */
    const char *const *hook_sources; /* NULL-terminated; NULL without a hook */
} EnvInputs;

typedef struct {
    Config config; /* borrowed: the settings of this start, which give the keys' traits */
    cJSON *lines;
    cJSON *changes; /* those of this start; borrowed from `lines`, or NULL */
} RunHistory;

/* A run that has no such file has no lines. The caller frees it, also after a failure. */
bool run_history_read(RunHistory *history, Config config, const char *run_dir, Error *err);
void run_history_free(RunHistory *history);

/* Adds a start at `next_step` with its settings. `stored` are those of the run's config.json, if
 * it has steps, and fill in what the history does not say. Refuses other models unless `next_step`
 * is 0. */
bool run_history_add_start(RunHistory *history, const EnvInputs *environment, bool embeds,
                           Config stored, int next_step, Error *err);
/* For a start with nothing left to train after `step`: refuses a setting of training that that step
 * did not have. */
bool run_history_check_finished(const RunHistory *history, const EnvInputs *environment, int step,
                                Error *err);
bool run_history_has_changed(const RunHistory *history, const char *key); /* at this start */
/* Says what has changed at this start. */
void run_history_announce(const RunHistory *history, const EnvInputs *environment);
/* The file's text, for the caller to free. */
Text run_history_print(const RunHistory *history);

/* Equal for two steps if their validations can be compared. */
uint64_t run_history_validation_digest(const RunHistory *history, int step);

/* Refuses a policy that is not the one that the run trained, and likewise its embedder unless the
 * settings name another. Reads all their weights. */
bool run_history_check_models(const char *run_dir, Config config, Error *err);

#endif
