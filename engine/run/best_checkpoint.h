/* best_checkpoint.h: which of a run's validations is the best, the link RUN/best to its checkpoint,
 * and which checkpoints are kept. Only like validations are compared: a series is those of one
 * run_history_validation_digest. */
#ifndef RUN_BEST_CHECKPOINT_H
#define RUN_BEST_CHECKPOINT_H
#include "engine/run/run_history.h"

/* A figure that the validation lacks is NaN. */
typedef struct {
    int step;
    uint64_t series;
    double success, n_wins, score, reward;
    bool counts_errors; /* it counts errors and forfeits as losses, as 0.1.0's did not */
    double error_share; /* the share of episodes that ended in an error */
} ValidationScore;

/* In the order of steps. */
typedef VEC(ValidationScore) ValidationScores;

/* The caller frees `scores`. The rest is borrowed. */
typedef struct {
    const RunHistory *history;
    const char *run_dir;
    ValidationScores scores;
    int linked_step;
} BestTracker;

/* Starts from the run's metrics up to `last_step`. */
bool best_tracker_read(BestTracker *tracker, const RunHistory *history, const char *run_dir,
                       int last_step, Error *err);
/* Takes a line of metrics, unless it has no validation, or one in which no episode finished. */
void best_tracker_add(BestTracker *tracker, const cJSON *metrics);
/* Whether a step that is not saved yet beats all that are. */
bool best_tracker_is_best(const BestTracker *tracker, bool *is_best, int step, Error *err);
/* Points RUN/best at the best checkpoint, and removes all but the best of each series and the
 * newest `n_kept` (0 keeps all). A former best stays unless a validation shows it beaten. Failures
 * are only warnings. */
void best_tracker_link_and_prune(BestTracker *tracker, int saved_step, int n_kept,
                                 bool is_finished);

/* These work from the folder and the traits of the keys, and warn if they cannot read it. */

/* The step, perhaps 0, of the best validation in the newest series, or -1 if there is none. */
int best_find_step(Config config, const char *run_dir);
/* A sentence with the figures, for the caller to free, if the validation at `step` was no better
 * than a like one at step 0; otherwise NULL. A step that has none, or 0, stands for all. */
char *best_explain_no_gain(Config config, const char *run_dir, int step);
/* Makes a warning of it. */
void best_warn_of_no_gain(Config config, const char *run_dir, int step);

#endif
