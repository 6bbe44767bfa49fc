#include "engine/learn/gigpo.h"

#include <math.h>

#include "engine/base/string_map.h"

/* Welford's running moments of an observation's returns. The mean of equal ones is exact. */
typedef struct {
    double count, mean, squares;
    double lowest; /* of the finished episodes' returns, if `has_finished` */
    bool has_finished;
} Anchor;

typedef struct {
    Turn *turn;
    double discounted;
    size_t anchor;
    bool forfeit;
} Visit;

static void anchor_add(Anchor *anchor, double value) {
    double step = value - anchor->mean;
    anchor->mean += step / ++anchor->count;
    anchor->squares += step * (value - anchor->mean);
}

static double anchor_normalise(const Anchor *anchor, double value) {
    double deviation = anchor->count > 1 ? sqrt(anchor->squares / (anchor->count - 1)) : 0.0;
    return (value - anchor->mean) / (deviation + 1e-6);
}

/* Breaking the environment must not be a way to escape the costs that were still to come. So a
 * forfeit's return is capped, among the turns with its observation, as its score is in its group.
 */
static void cap_forfeits(Visit *visits, size_t n_visits, Anchor *anchors, double penalty) {
    for (const Visit *visit = visits; visit < visits + n_visits; visit++) {
        Anchor *anchor = &anchors[visit->anchor];
        if (visit->forfeit || (anchor->has_finished && anchor->lowest <= visit->discounted))
            continue;
        anchor->lowest = visit->discounted;
        anchor->has_finished = true;
    }
    for (Visit *visit = visits; visit < visits + n_visits; visit++) {
        const Anchor *anchor = &anchors[visit->anchor];
        if (!visit->forfeit) continue;
        visit->discounted =
            anchor->has_finished ? fmin(visit->discounted, anchor->lowest - penalty) : 0;
    }
}

void gigpo_add(Group *group, double gamma, double weight, double penalty) {
    StringMap observations = {0};
    VEC(Visit) visits = {0};
    for (int e = 0; e < group->n_episodes; e++) {
        Episode *episode = &group->episodes[e];
        if (!episode_counts(episode)) continue;
        double discounted = episode->intrinsic;
        for (size_t t = episode->turns.n; t-- > 0;) {
            Turn *turn = &episode->turns.items[t];
            size_t anchor =
                string_map_number(&observations, turn->observation, strlen(turn->observation));
            discounted += turn->reward;
            VEC_PUSH(&visits, (Visit){turn, discounted, anchor, episode->forfeit});
            discounted *= gamma;
        }
    }
    Anchor *anchors = NEW_ARRAY(Anchor, observations.n);
    cap_forfeits(visits.items, visits.n, anchors, penalty);
    for (size_t v = 0; v < visits.n; v++)
        anchor_add(&anchors[visits.items[v].anchor], visits.items[v].discounted);
    for (size_t v = 0; v < visits.n; v++) {
        const Visit *visit = &visits.items[v];
        visit->turn->advantage +=
            (float)(weight * anchor_normalise(&anchors[visit->anchor], visit->discounted));
    }
    free(anchors);
    VEC_FREE(&visits);
    string_map_free(&observations);
}
