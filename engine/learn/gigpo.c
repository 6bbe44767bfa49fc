#include "engine/learn/gigpo.h"

#include <math.h>

#include "engine/base/string_map.h"

/* Welford's running moments of an observation's returns. The mean of equal ones is exact. */
typedef struct {
    double count, mean, squares;
} Anchor;

typedef struct {
    Turn *turn;
    double discounted;
    size_t anchor;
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

void gigpo_add(Group *group, double gamma, double weight) {
    StringMap observations = {0};
    VEC(Visit) visits = {0};
    for (int e = 0; e < group->n_episodes; e++) {
        Episode *episode = &group->episodes[e];
        if (episode->error) continue;
        double discounted = episode->reward + episode->intrinsic;
        for (size_t t = episode->turns.n; t-- > 0;) {
            Turn *turn = &episode->turns.items[t];
            size_t anchor =
                string_map_number(&observations, turn->observation, strlen(turn->observation));
            VEC_PUSH(&visits, (Visit){turn, discounted, anchor});
            discounted *= gamma;
        }
    }
    Anchor *anchors = NEW_ARRAY(Anchor, observations.n);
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
