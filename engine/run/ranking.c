#include "engine/run/ranking.h"

#include <limits.h>
#include <math.h>

#include "engine/base/log.h"
#include "engine/run/run_folder.h"

/* An episode that broke off cannot be a win, but it can raise a mean of costs. So means
 * are compared only where the shares of such episodes are this close. */
static const double MAX_LOST_GAP = 0.1;

void ranking_add(Ranking *ranking, const RunHistory *history, const cJSON *metrics) {
    if (!json_get(metrics, "val/reward")) return;
    int step = (int)fmin(fmax(json_number(metrics, "step", 0), 0), INT_MAX);
    double success = json_number(metrics, "val/success", NAN);
    double n_errors = json_number(metrics, "val/errors", 0);
    double n_played = json_number(metrics, "val/episodes", 0) + n_errors;
    VEC_PUSH(ranking, (Standing){.step = step,
                                 .series = run_history_validation_digest(history, step),
                                 .success = success,
                                 .n_wins = round(success * json_number(metrics, "val/tasks", NAN)),
                                 .score = json_number(metrics, "val/score", NAN),
                                 .reward = json_number(metrics, "val/reward", NAN),
                                 .is_whole = json_get(metrics, "val/forfeits") != NULL,
                                 .lost = n_errors / n_played});
}

typedef struct {
    Ranking *ranking;
    const RunHistory *history;
    int last_step;
} Reader;

static void add_line(void *user, const cJSON *metrics, const char *line, size_t n_bytes) {
    (void)line, (void)n_bytes;
    Reader *reader = user;
    if (json_number(metrics, "step", INFINITY) <= reader->last_step)
        ranking_add(reader->ranking, reader->history, metrics);
}

bool ranking_read(Ranking *ranking, const RunHistory *history, const char *run_dir, int last_step,
                  Error *err) {
    return run_folder_read_metrics(run_dir, add_line, &(Reader){ranking, history, last_step}, err);
}

/* Every comparison with NaN is false, so a figure that either lacks decides nothing. */
static bool beats(const Standing *a, const Standing *b) {
    if (islessgreater(a->n_wins, b->n_wins)) return a->n_wins > b->n_wins;
    if (fabs(a->lost - b->lost) > MAX_LOST_GAP) return a->lost < b->lost;
    if (islessgreater(a->score, b->score)) return a->score > b->score;
    return a->reward > b->reward;
}

int ranking_find_best(const Ranking *ranking, const Ids *steps, Ids *bests) {
    Ranking leaders = {0};
    int newest = 0;
    for (size_t i = 0; i < ranking->n; i++) {
        const Standing *standing = &ranking->items[i];
        if (steps && !ids_have(steps, standing->step)) continue;
        size_t s = 0;
        while (s < leaders.n && leaders.items[s].series != standing->series) s++;
        if (s == leaders.n) VEC_PUSH(&leaders, *standing);
        if (beats(standing, &leaders.items[s])) leaders.items[s] = *standing;
        newest = leaders.items[s].step;
    }
    for (size_t s = 0; s < leaders.n; s++) VEC_PUSH(bests, leaders.items[s].step);
    VEC_FREE(&leaders);
    return newest;
}

bool ranking_can_judge(const Ranking *ranking, int step) {
    for (size_t i = 0; i < ranking->n; i++)
        if (ranking->items[i].step == step) return ranking->items[i].is_whole;
    return false;
}

static char *describe(const Standing *standing, const Standing *other) {
    Text text = {0};
    if (!isnan(standing->success + other->success))
        text_addf(&text, "success %.1f%%, ", 100 * standing->success);
    if (!isnan(standing->score + other->score)) text_addf(&text, "score %.4g, ", standing->score);
    text_addf(&text, "reward %.4g", standing->reward);
    if (standing->lost + other->lost > 0) text_addf(&text, ", errors %.0f%%", 100 * standing->lost);
    return text_take(&text);
}

static char *compare_with_first(const Ranking *ranking, int step) {
    const Standing *first = ranking->items, *own = NULL, *best = NULL;
    for (const Standing *other = first + 1; other < first + ranking->n; other++) {
        if (other->step == step) own = other;
        if (other->series == first->series && (!best || beats(other, best))) best = other;
    }
    const Standing *judged = own ? own : best;
    if (!judged || (own ? own : &VEC_LAST(ranking))->series != first->series ||
        beats(judged, first))
        return NULL;
    char *before = describe(first, judged), *after = describe(judged, first);
    char *text = own ? text_format("step %d did not beat step 0, before training, in validation: "
                                   "it had %s, against %s",
                                   step, after, before)
                     : text_format("no validation beat step 0, before training, which had %s; the "
                                   "best since, at step %d, had %s",
                                   before, judged->step, after);
    free(after);
    free(before);
    return text;
}

static Ranking read_all(Config config, const char *run_dir) {
    RunHistory history;
    Ranking ranking = {0};
    Error err;
    if (!run_history_read(&history, config, run_dir, &err) ||
        !ranking_read(&ranking, &history, run_dir, INT_MAX, &err)) {
        log_warning("validations cannot be compared: %s", err.message);
        VEC_FREE(&ranking);
    }
    run_history_free(&history);
    return ranking;
}

int ranking_best_step(Config config, const char *run_dir) {
    Ranking ranking = read_all(config, run_dir);
    Ids bests = {0};
    int step = ranking.n ? ranking_find_best(&ranking, NULL, &bests) : -1;
    VEC_FREE(&bests);
    VEC_FREE(&ranking);
    return step;
}

char *ranking_explain_no_gain(Config config, const char *run_dir, int step) {
    Ranking ranking = read_all(config, run_dir);
    char *text =
        ranking.n && ranking.items[0].step == 0 ? compare_with_first(&ranking, step) : NULL;
    VEC_FREE(&ranking);
    return text;
}

void ranking_warn_of_no_gain(Config config, const char *run_dir, int step) {
    char *text = ranking_explain_no_gain(config, run_dir, step);
    if (text) log_warning("%s", text);
    free(text);
}
