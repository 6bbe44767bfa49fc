#include "engine/rollout/verdicts.h"

#include <math.h>

typedef struct {
    size_t n_graded, n_stated, n_stated_wins, n_silent_endings;
    double lowest_reward, lowest_score;
} Survey;

static void survey_add(Survey *sum, Survey part) {
    sum->n_graded += part.n_graded;
    sum->n_stated += part.n_stated;
    sum->n_stated_wins += part.n_stated_wins;
    sum->n_silent_endings += part.n_silent_endings;
    sum->lowest_reward = fmin(sum->lowest_reward, part.lowest_reward);
    sum->lowest_score = fmin(sum->lowest_score, part.lowest_score);
}

static Survey survey_episode(const Episode *episode) {
    bool is_whole = !episode->error;
    return (Survey){.n_graded = !episode_has_binary_reward(episode),
                    .n_stated = is_whole && !episode->success_unknown,
                    .n_stated_wins = episode->success,
                    .n_silent_endings = episode->success_unknown && !episode->out_of_turns,
                    .lowest_reward = is_whole ? episode->reward : INFINITY,
                    .lowest_score = is_whole && episode->has_score ? episode->score : INFINITY};
}

static Survey survey_all(Cluster *cluster, const Groups *groups) {
    Survey own = {.lowest_reward = INFINITY, .lowest_score = INFINITY}, all = own;
    for (const Group *group = groups->items; group < groups->items + groups->n; group++)
        for (int e = 0; e < group->n_episodes; e++)
            survey_add(&own, survey_episode(&group->episodes[e]));
    size_t n_ranks = 0;
    Survey *of_ranks = cluster_collect(cluster, &own, 1, sizeof own, &n_ranks);
    for (size_t rank = 0; rank < n_ranks; rank++) survey_add(&all, of_ranks[rank]);
    free(of_ranks);
    return all;
}

Verdicts verdicts_settle(Cluster *cluster, Groups *groups, Habits *habits) {
    Survey all = survey_all(cluster, groups);
    habits->grades |= all.n_graded > 0;
    habits->states_wins |= all.n_stated_wins > 0;
    bool is_binary = !habits->grades;
    bool is_known = is_binary || habits->states_wins || (all.n_stated && !all.n_silent_endings);
    for (Group *group = groups->items; group < groups->items + groups->n; group++) {
        for (Episode *episode = group->episodes; episode < group->episodes + group->n_episodes;
             episode++) {
            if (episode->success_unknown) episode->success = is_binary && episode->reward == 1;
            episode->success_unknown = !is_known && !episode->error;
        }
    }
    return (Verdicts){.knows_success = is_known,
                      .has_score = isfinite(all.lowest_score),
                      .lowest_reward = all.lowest_reward,
                      .lowest_score = all.lowest_score};
}
