/* ranking.h: which of a run's validations is the best. Only like ones are compared: a series is
 * those of one run_history_validation_digest. */
#ifndef RUN_RANKING_H
#define RUN_RANKING_H
#include "engine/run/run_history.h"

/* A figure that the validation lacks is NaN. */
typedef struct {
    int step;
    uint64_t series;
    double success, n_wins, score, reward;
    bool is_whole; /* it counts errors and forfeits as losses, as 0.1.0's did not */
    double lost;   /* the share of episodes that ended in an error */
} Standing;

/* In the order of steps. */
typedef VEC(Standing) Ranking;

/* Takes a line of metrics, unless it has no validation, or one in which no episode finished. */
void ranking_add(Ranking *ranking, const RunHistory *history, const cJSON *metrics);
/* Takes the run's lines up to `last_step`. */
bool ranking_read(Ranking *ranking, const RunHistory *history, const char *run_dir, int last_step,
                  Error *err);

/* Of `steps`, or of all for NULL, appends the best of each series to `bests`. Returns that of the
 * newest series among them, or 0. */
int ranking_find_best(const Ranking *ranking, const Ids *steps, Ids *bests);
/* Whether the step has a validation that a later one can be said to beat. */
bool ranking_can_judge(const Ranking *ranking, int step);

/* These work from the folder and the traits of the keys, and warn if they cannot read it. */

/* The step, perhaps 0, of the best validation in the newest series, or -1 if there is none. */
int ranking_best_step(Config config, const char *run_dir);
/* A sentence with the figures, for the caller to free, if the validation at `step` was no better
 * than a like one at step 0; otherwise NULL. A step that has none, or 0, stands for all. */
char *ranking_explain_no_gain(Config config, const char *run_dir, int step);
/* Makes a warning of it. */
void ranking_warn_of_no_gain(Config config, const char *run_dir, int step);

#endif
