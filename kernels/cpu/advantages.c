/* advantages.c: baselines, credits and advantages of groups of episodes, as Outcomes defines them.
 */
#include <math.h>

#include "kernels/cpu/cpu.h"

typedef struct {
    const Outcomes *options;
    int size;
    const Outcome *episodes; /* [size] */
    EpisodeCredit *credits;  /* likewise */
    double forfeit_cap;
} Group;

static GroupCredit assign_credits(const Group *group) {
    int n_episodes[2] = {0}; /* by skill_arm */
    double successes[2] = {0};
    for (int e = 0; e < group->size; e++) {
        const Outcome *episode = &group->episodes[e];
        group->credits[e] = (EpisodeCredit){0};
        if (episode->failed) continue;
        n_episodes[episode->skill_arm]++;
        successes[episode->skill_arm] += episode->success;
    }
    if (!n_episodes[0] || !n_episodes[1]) return (GroupCredit){0};

    double baseline = successes[0] / n_episodes[0];
    for (int e = 0; e < group->size; e++) {
        const Outcome *episode = &group->episodes[e];
        if (episode->failed || !episode->skill_arm) continue;
        double credit = episode->success - baseline;
        group->credits[e] = (EpisodeCredit){credit, group->options->credit_weight * credit};
    }
    double skill_rate = successes[1] / n_episodes[1];
    return (GroupCredit){.baseline = baseline, .credit = skill_rate - baseline, .paired = true};
}

/* How many scores episode `e` adds to its group's. */
static int count_scores(const Group *group, int e) {
    if (group->episodes[e].failed) return 0;
    return group->options->per_turn ? group->episodes[e].n_turns : 1;
}

/* Score `index` of episode `e`: that turn's, or the episode's only one. */
static double score_at(const Group *group, int e, int index) {
    const Outcome *episode = &group->episodes[e];
    const uint8_t *invalid = group->options->turn_invalid;
    int first = episode->first_turn + index;
    int n_turns = group->options->per_turn ? 1 : episode->n_turns, n_invalid = 0;
    for (int t = first; t < first + n_turns; t++) n_invalid += invalid[t] != 0;
    double share = n_invalid ? (double)n_invalid / n_turns : 0.0;
    double score = episode->reward + group->credits[e].intrinsic - group->options->penalty * share;
    if (!episode->forfeit) return score;
    return isinf(group->forfeit_cap) ? 0.0 : fmin(score, group->forfeit_cap);
}

static double lowest_finished_score(const Group *group) {
    double lowest = INFINITY;
    for (int e = 0; e < group->size; e++)
        for (int i = 0; !group->episodes[e].forfeit && i < count_scores(group, e); i++)
            lowest = fmin(lowest, score_at(group, e, i));
    return lowest;
}

/* Welford's running moments. The mean of equal scores is exactly that score. */
typedef struct {
    int count;
    double mean, squares;
} Moments;

static Moments measure_scores(const Group *group) {
    Moments moments = {0};
    for (int e = 0; e < group->size; e++) {
        for (int i = 0; i < count_scores(group, e); i++) {
            double score = score_at(group, e, i), step = score - moments.mean;
            moments.mean += step / ++moments.count;
            moments.squares += step * (score - moments.mean);
        }
    }
    return moments;
}

static void assign_advantages(float *turn_advantages, const Group *group) {
    Moments moments = measure_scores(group);
    double deviation = moments.count > 1 ? sqrt(moments.squares / (moments.count - 1)) : 0.0;
    double spread = group->options->unscaled ? 1.0 : deviation + 1e-6;
    for (int e = 0; e < group->size; e++) {
        const Outcome *episode = &group->episodes[e];
        float advantage = 0.0f;
        for (int t = 0; t < episode->n_turns; t++) {
            if (t < count_scores(group, e))
                advantage = (float)((score_at(group, e, t) - moments.mean) / spread);
            turn_advantages[episode->first_turn + t] = advantage;
        }
    }
}

static void advantages(Device *device, GroupCredit *groups, EpisodeCredit *episodes,
                       float *turn_advantages, const Outcomes *outcomes) {
    (void)device;
    for (int g = 0; g < outcomes->n_groups; g++) {
        int first = outcomes->starts[g];
        Group group = {outcomes, outcomes->starts[g + 1] - first, outcomes->episodes + first,
                       episodes + first, INFINITY};
        groups[g] = assign_credits(&group);
        group.forfeit_cap = lowest_finished_score(&group) - outcomes->penalty;
        assign_advantages(turn_advantages, &group);
    }
}

void cpu_install_advantages(Device *device) { device->advantages = advantages; }
