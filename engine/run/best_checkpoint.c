#include "engine/run/best_checkpoint.h"

#include <limits.h>
#include <math.h>
#include <unistd.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/run/checkpoint.h"
#include "engine/run/run_folder.h"

/* An episode that broke off cannot be a win, but it can raise a mean of costs. So means
 * are compared only where the shares of such episodes are this close. */
static const double MAX_ERROR_GAP = 0.1;

void best_tracker_add(BestTracker *tracker, const cJSON *metrics) {
    if (!json_get(metrics, "val/reward")) return;
    int step = (int)fmin(fmax(json_number(metrics, "step", 0), 0), INT_MAX);
    double success = json_number(metrics, "val/success", NAN);
    double n_errors = json_number(metrics, "val/errors", 0);
    double n_played = json_number(metrics, "val/episodes", 0) + n_errors;
    VEC_PUSH(&tracker->scores,
             (ValidationScore){.step = step,
                               .series = run_history_validation_digest(tracker->history, step),
                               .success = success,
                               .n_wins = round(success * json_number(metrics, "val/tasks", NAN)),
                               .score = json_number(metrics, "val/score", NAN),
                               .reward = json_number(metrics, "val/reward", NAN),
                               .counts_errors = json_get(metrics, "val/forfeits") != NULL,
                               .error_share = n_errors / n_played});
}

typedef struct {
    BestTracker *tracker;
    int last_step;
} Reader;

static void add_line(void *user, const cJSON *metrics, const char *line, size_t n_bytes) {
    (void)line, (void)n_bytes;
    Reader *reader = user;
    if (json_number(metrics, "step", INFINITY) <= reader->last_step)
        best_tracker_add(reader->tracker, metrics);
}

bool best_tracker_read(BestTracker *tracker, const RunHistory *history, const char *run_dir,
                       int last_step, Error *err) {
    *tracker = (BestTracker){.history = history, .run_dir = run_dir, .linked_step = -1};
    return run_folder_read_metrics(run_dir, add_line, &(Reader){tracker, last_step}, err);
}

/* Every comparison with NaN is false, so a figure that either lacks decides nothing. */
static bool beats(const ValidationScore *a, const ValidationScore *b) {
    if (islessgreater(a->n_wins, b->n_wins)) return a->n_wins > b->n_wins;
    if (fabs(a->error_share - b->error_share) > MAX_ERROR_GAP)
        return a->error_share < b->error_share;
    if (islessgreater(a->score, b->score)) return a->score > b->score;
    return a->reward > b->reward;
}

/* Of `steps`, or of all for NULL, appends the best of each series to `bests`. Returns that of the
 * newest series among them, or 0. */
static int find_best(const ValidationScores *scores, const Ids *steps, Ids *bests) {
    AUTO_FREE ValidationScores leaders = {0};
    int newest = 0;
    for (size_t i = 0; i < scores->n; i++) {
        const ValidationScore *score = &scores->items[i];
        if (steps && !ids_have(steps, score->step)) continue;
        size_t s = 0;
        while (s < leaders.n && leaders.items[s].series != score->series) s++;
        if (s == leaders.n) VEC_PUSH(&leaders, *score);
        if (beats(score, &leaders.items[s])) leaders.items[s] = *score;
        newest = leaders.items[s].step;
    }
    for (size_t s = 0; s < leaders.n; s++) VEC_PUSH(bests, leaders.items[s].step);
    return newest;
}

/* Whether the step has a validation that a later one can be said to beat. */
static bool can_judge(const ValidationScores *scores, int step) {
    for (size_t i = 0; i < scores->n; i++)
        if (scores->items[i].step == step) return scores->items[i].counts_errors;
    return false;
}

static char *describe(const ValidationScore *score, const ValidationScore *other) {
    Text text = {0};
    if (!isnan(score->success + other->success))
        text_addf(&text, "success %.1f%%, ", 100 * score->success);
    if (!isnan(score->score + other->score)) text_addf(&text, "score %.4g, ", score->score);
    text_addf(&text, "reward %.4g", score->reward);
    if (score->error_share + other->error_share > 0)
        text_addf(&text, ", errors %.0f%%", 100 * score->error_share);
    return text_take(&text);
}

static char *compare_with_first(const ValidationScores *scores, int step) {
    const ValidationScore *first = scores->items, *own = NULL, *best = NULL;
    for (const ValidationScore *other = first + 1; other < first + scores->n; other++) {
        if (other->step == step) own = other;
        if (other->series == first->series && (!best || beats(other, best))) best = other;
    }
    const ValidationScore *judged = own ? own : best;
    if (!judged || (own ? own : &VEC_LAST(scores))->series != first->series || beats(judged, first))
        return NULL;
    AUTO_FREE char *before = describe(first, judged), *after = describe(judged, first);
    return own ? text_format("step %d did not beat step 0, before training, in validation: "
                             "it had %s, against %s",
                             step, after, before)
               : text_format("no validation beat step 0, before training, which had %s; the "
                             "best since, at step %d, had %s",
                             before, judged->step, after);
}

static ValidationScores read_all(Config config, const char *run_dir) {
    AUTO(run_history_free) RunHistory history;
    BestTracker tracker = {0};
    Error err;
    if (!run_history_read(&history, config, run_dir, &err) ||
        !best_tracker_read(&tracker, &history, run_dir, INT_MAX, &err)) {
        log_warning("validations cannot be compared: %s", err.message);
        VEC_FREE(&tracker.scores);
    }
    return tracker.scores;
}

int best_find_step(Config config, const char *run_dir) {
    AUTO_FREE ValidationScores scores = read_all(config, run_dir);
    AUTO_FREE Ids bests = {0};
    return scores.n ? find_best(&scores, NULL, &bests) : -1;
}

char *best_explain_no_gain(Config config, const char *run_dir, int step) {
    AUTO_FREE ValidationScores scores = read_all(config, run_dir);
    return scores.n && scores.items[0].step == 0 ? compare_with_first(&scores, step) : NULL;
}

void best_warn_of_no_gain(Config config, const char *run_dir, int step) {
    AUTO_FREE char *text = best_explain_no_gain(config, run_dir, step);
    if (text) log_warning("%s", text);
}

/* The link RUN/best */

#define FORMER_BEST "former-best"

/* The step that it leads to, or 0. */
static int read_link(const char *run_dir) {
    char *link = path_join(run_dir, "best"), target[PATH_MAX] = "";
    bool is_link = path_exists(link) && readlink(link, target, sizeof target - 1) > 0;
    free(link);
    const char *dash = is_link ? strrchr(target, '-') : NULL;
    return dash ? (int)strtol(dash + 1, NULL, 10) : 0;
}

/* Notes that the link is leaving a checkpoint that nothing has beaten. */
static bool mark_former_best(const char *run_dir, int step, Error *err) {
    AUTO_FREE char *folder = path_join(run_dir, FORMER_BEST);
    AUTO_FREE char *path = run_folder_step_path(run_dir, FORMER_BEST, step, "");
    bool ok = folder_make(folder, err) && file_write(path, "", 0, err);
    if (ok) log_info("step %d was the best, and is kept while %s is there", step, path);
    return ok;
}

/* Removes the link for step 0, and never replaces a user's file. It only warns of a failure, since
 * some file systems have no links. */
static void write_link(const char *run_dir, int step) {
    AUTO_FREE char *link = path_join(run_dir, "best"), *target = checkpoint_path(".", step);
    char now[64] = "";
    bool is_link = readlink(link, now, sizeof now - 1) > 0;
    Error err;
    bool ok = is_link || !path_exists(link) || error_set(&err, "%s is no link, so it stays", link);
    if (step && !text_equal(now, target) && !(ok && link_write(link, target, &err))) {
        log_warning("%s; the best checkpoint is that of step %d", err.message, step);
        step = 0;
    }
    if (!step && is_link) unlink(link);
}

/* Of the checkpoints and `unsaved_step`. Appends those of earlier series to `bests` as well. */
static bool find_best_saved(const BestTracker *tracker, int *best, Ids *bests, int unsaved_step,
                            Error *err) {
    AUTO_FREE Ids steps = {0};
    bool ok = checkpoint_list(&steps, tracker->run_dir, err);
    if (unsaved_step) VEC_PUSH(&steps, unsaved_step);
    *best = find_best(&tracker->scores, &steps, bests);
    return ok;
}

bool best_tracker_is_best(const BestTracker *tracker, bool *is_best, int step, Error *err) {
    AUTO_FREE Ids bests = {0};
    int best = 0;
    bool ok = find_best_saved(tracker, &best, &bests, step, err);
    *is_best = best == step;
    return ok;
}

void best_tracker_link_and_prune(BestTracker *tracker, int saved_step, int n_kept,
                                 bool is_finished) {
    const char *run_dir = tracker->run_dir;
    AUTO_FREE Ids bests = {0}, former = {0};
    Error err;
    int best = 0, linked = read_link(run_dir);
    bool ok = find_best_saved(tracker, &best, &bests, 0, &err);
    bool is_unjudged = linked && linked <= saved_step && !can_judge(&tracker->scores, linked);
    if (is_unjudged && (is_finished || !best)) {
        best = linked;
        VEC_PUSH(&bests, linked);
    }
    if (ok && linked != best && (is_unjudged || ids_have(&bests, linked)))
        ok = mark_former_best(run_dir, linked, &err);
    if (ok && run_folder_list(&former, run_dir, FORMER_BEST, "", &err)) {
        for (size_t i = 0; i < former.n; i++)
            if (!can_judge(&tracker->scores, former.items[i])) VEC_PUSH(&bests, former.items[i]);
        if (tracker->linked_step != best) write_link(run_dir, best);
        tracker->linked_step = best;
        checkpoint_prune(run_dir, n_kept, &bests);
    } else {
        log_warning("best, and old checkpoints, stay as they are for now: %s", err.message);
    }
}
