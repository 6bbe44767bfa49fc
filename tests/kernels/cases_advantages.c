/* Cases for baselines, credits and advantages. */
#include "tests/kernels/cases.h"
#include "tests/kernels/tensor.h"

typedef struct {
    int groups, size, turns; /* `turns` is the most that an episode has */
    bool per_turn, unscaled;
    bool flat;       /* every reward is 0.2, and nothing else tells episodes apart */
    double fails;    /* the share of episodes that end in an error */
    double forfeits; /* the share of the others that are forfeits, as are all of group 5 */
    bool graded;     /* success is a fraction */
    bool ragged;     /* groups have from 0 to `size` episodes */
} Shape;

/* Group 1 has no skill arm, group 2 no baseline arm, group 3 only errors, and group 4 a baseline
 * arm of only errors. */
static Outcome outcome_random(Rig *rig, const Shape *shape, int group, int member) {
    Outcome outcome = {.skill_arm = group == 2 || (group != 1 && member % 2)};
    outcome.failed = rig_uniform(rig) < shape->fails || group == 3;
    if (group == 4 && !outcome.skill_arm) outcome.failed = true;
    outcome.success = shape->graded ? rig_uniform(rig) : !shape->flat && rig_below(rig, 2);
    outcome.forfeit = shape->forfeits > 0 && (rig_uniform(rig) < shape->forfeits || group == 5);
    outcome.reward = shape->flat ? 0.2 : 10.0 * outcome.success + rig_uniform(rig);
    if (outcome.failed) outcome.reward = 1e6;
    outcome.n_turns = rig_below(rig, shape->turns) + !outcome.failed;
    return outcome;
}

static GroupCredit group_credit(const Outcome *episodes, int n) {
    double counts[2] = {0}, successes[2] = {0};
    for (int i = 0; i < n; i++) {
        if (episodes[i].failed) continue;
        counts[episodes[i].skill_arm]++;
        successes[episodes[i].skill_arm] += episodes[i].success;
    }
    if (counts[0] == 0 || counts[1] == 0) return (GroupCredit){0};
    double baseline = successes[0] / counts[0];
    return (GroupCredit){baseline, successes[1] / counts[1] - baseline, true};
}

static double episode_credit(const Outcome *episode, GroupCredit group) {
    bool credited = group.paired && episode->skill_arm && !episode->failed;
    return credited ? episode->success - group.baseline : 0;
}

static double own_score(const Outcomes *host, const Outcome *episode, GroupCredit group, int turn) {
    const uint8_t *invalid = host->turn_invalid + episode->first_turn;
    double n_invalid = 0;
    for (int t = 0; t < episode->n_turns; t++) n_invalid += invalid[t];
    return episode->reward + host->credit_weight * episode_credit(episode, group) -
           host->penalty * (host->per_turn ? invalid[turn] : n_invalid / episode->n_turns);
}

static double turn_score(const Outcomes *host, const Outcome *episodes, const Outcome *end,
                         const Outcome *episode, GroupCredit group, int turn) {
    double score = own_score(host, episode, group, turn);
    int n_finished = 0;
    for (const Outcome *e = episodes; episode->forfeit && e < end; e++)
        for (int t = 0; !e->failed && !e->forfeit && t < e->n_turns; t++, n_finished++)
            score = fmin(score, own_score(host, e, group, t) - host->penalty);
    return episode->forfeit && !n_finished ? 0 : score;
}

static void group_advantages(Rig *rig, Tensor advantages, const Outcomes *host,
                             const Outcome *episodes, const Outcome *end, GroupCredit group) {
    double *scores = rig_host(rig, advantages.width, sizeof *scores), mean = 0, squares = 0;
    int n = 0;
    for (const Outcome *e = episodes; e < end; e++)
        for (int t = 0; !e->failed && t < (host->per_turn ? e->n_turns : 1); t++)
            scores[n++] = turn_score(host, episodes, end, e, group, t);
    bool all_equal = true;
    for (int i = 0; i < n; i++) {
        mean += scores[i] / n;
        all_equal = all_equal && scores[i] == scores[0];
    }
    if (all_equal) return; /* which leaves zeros, with no tolerance */
    for (int i = 0; i < n; i++) squares += pow(scores[i] - mean, 2);
    double divisor = host->unscaled ? 1 : sqrt(squares / (n - 1)) + 1e-6;
    for (const Outcome *e = episodes; e < end; e++)
        for (int t = 0; !e->failed && t < e->n_turns; t++)
            advantages.want[e->first_turn + t] =
                (Real){(turn_score(host, episodes, end, e, group, t) - mean) / divisor, 1};
}

/* Credits are a few operations on doubles no larger than 1. */
static void expect_credit(const char *name, int index, double got, double want) {
    if (!(fabs(got - want) <= 1e-14)) fail_msg("%s %d is %.17g, not %.17g", name, index, got, want);
}

static Outcomes outcomes_random(Rig *rig, const Shape *shape, int *n_turns) {
    int32_t *starts = rig_host(rig, shape->groups + 1, sizeof *starts);
    Outcome *episodes = rig_host(rig, (size_t)shape->groups * shape->size, sizeof *episodes);
    *n_turns = 0;
    for (int g = 0; g < shape->groups; g++) {
        /* If ragged, groups 0, 6, 12... are empty, and the ones after them have one episode. */
        int size = !shape->ragged ? shape->size
                   : g % 6 < 2    ? g % 6
                                  : 1 + rig_below(rig, shape->size);
        starts[g + 1] = starts[g] + size;
        for (int i = starts[g]; i < starts[g + 1]; i++) {
            episodes[i] = outcome_random(rig, shape, g, i - starts[g]);
            episodes[i].first_turn = *n_turns;
            *n_turns += episodes[i].n_turns;
        }
    }
    uint8_t *invalid = rig_host(rig, *n_turns, 1);
    for (int t = 0; t < *n_turns; t++) invalid[t] = !shape->flat && rig_below(rig, 3) == 0;
    return (Outcomes){shape->groups, starts, episodes,        invalid,
                      0.7,           1.3,    shape->per_turn, shape->unscaled};
}

static void check_advantages(Rig *rig, const void *data) {
    const Shape *shape = data;
    int n_turns;
    Outcomes host = outcomes_random(rig, shape, &n_turns), outcomes = host;
    int n = host.starts[shape->groups];
    rig_reserve(rig, (Workload){0});
    outcomes.starts = rig_indices(rig, host.starts, shape->groups + 1);
    outcomes.episodes = rig_upload(rig, host.episodes, n * sizeof(Outcome));
    outcomes.turn_invalid = rig_upload(rig, host.turn_invalid, n_turns);
    GroupCredit *groups = rig_poisoned(rig, shape->groups * sizeof *groups, 16);
    EpisodeCredit *episodes = rig_poisoned(rig, n * sizeof *episodes, 16);
    Tensor advantages = tensor_output(rig, AS_FLOAT, 1, n_turns);
    rig->device->advantages(rig->device, groups, episodes, advantages.data, &outcomes);

    episodes = rig_download(rig, episodes, n * sizeof *episodes);
    for (int g = 0; g < shape->groups; g++) {
        int first = host.starts[g], end = host.starts[g + 1];
        GroupCredit want = group_credit(host.episodes + first, end - first);
        const GroupCredit *got = rig_download(rig, groups + g, offsetof(GroupCredit, paired) + 1);
        assert_memory_equal(&got->paired, &want.paired, sizeof want.paired);
        expect_credit("baseline of group", g, got->baseline, want.baseline);
        expect_credit("credit of group", g, got->credit, want.credit);
        for (int i = first; i < end; i++) {
            double credit = episode_credit(&host.episodes[i], want);
            expect_credit("credit of episode", i, episodes[i].credit, credit);
            expect_credit("intrinsic reward", i, episodes[i].intrinsic,
                          host.credit_weight * credit);
        }
        group_advantages(rig, advantages, &host, host.episodes + first, host.episodes + end, want);
    }
    /* They are computed in double precision and rounded once, to fp32. */
    tensor_expect(rig, "advantages", advantages, 0x1p-23);
}

const Case advantage_cases[] = {
    CASE(ON_ALL, advantages, .groups = 1, .size = 1, .turns = 1),
    CASE(ON_ALL, advantages, .groups = 1, .size = 1, .turns = 9, .per_turn = true),
    CASE(ON_ALL, advantages, .groups = 16, .size = 8, .turns = 5),
    CASE(ON_ALL, advantages, .groups = 16, .size = 8, .turns = 50, .per_turn = true),
    CASE(ON_ALL, advantages, .groups = 40, .size = 3, .turns = 4, .fails = 0.3),
    CASE(ON_ALL, advantages, .groups = 40, .size = 4, .turns = 4, .fails = 0.3, .per_turn = true),
    CASE(ON_ALL, advantages, .groups = 6, .size = 300, .turns = 3, .fails = 0.1),
    CASE(ON_ALL, advantages, .groups = 6, .size = 70, .turns = 3, .fails = 0.1, .per_turn = true),
    CASE(ON_ALL, advantages, .groups = 9, .size = 7, .turns = 6, .flat = true, .fails = 0.2),
    CASE(ON_ALL, advantages, .groups = 9, .size = 6, .turns = 6, .flat = true, .per_turn = true),
    CASE(ON_ALL, advantages, .groups = 30, .size = 6, .turns = 4, .fails = 0.1, .forfeits = 0.3),
    CASE(ON_ALL, advantages, .groups = 7, .size = 70, .turns = 3, .forfeits = 0.8,
         .per_turn = true),
    CASE(ON_ALL, advantages, .groups = 7, .size = 40, .turns = 3, .fails = 0.1, .graded = true),
    CASE(ON_ALL, advantages, .groups = 25, .size = 70, .turns = 3, .fails = 0.1, .ragged = true),
    CASE(ON_ALL, advantages, .groups = 20, .size = 5, .turns = 4, .forfeits = 0.2, .per_turn = true,
         .ragged = true),
    CASE(ON_ALL, advantages, .groups = 9, .size = 40, .turns = 4, .forfeits = 0.2,
         .unscaled = true),
    CASE(ON_ALL, advantages, .groups = 9, .size = 7, .turns = 6, .flat = true, .unscaled = true),
    {0},
};
