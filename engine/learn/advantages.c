#include "engine/learn/advantages.h"

#include "engine/base/string_map.h"
#include "engine/learn/moments.h"
#include "engine/learn/state_graph.h"

/* The returns that followed one observation. */
typedef struct {
    Moments moments;
    double lowest; /* of the finished trajectories' returns, if `has_finished` */
    bool has_finished;
} StateReturns;

typedef struct {
    ModelCall *call;
    double discounted;
    size_t state;
    bool forfeit;
} Visit;

/* Breaking the environment must not be a way to escape the costs that were still to come. So a
 * forfeit's return is capped among the calls in its state, as its score is in its group. */
static void cap_forfeits(Visit *visits, size_t n_visits, StateReturns *of_states, double penalty) {
    for (const Visit *visit = visits; visit < visits + n_visits; visit++) {
        StateReturns *returns = &of_states[visit->state];
        if (visit->forfeit || (returns->has_finished && returns->lowest <= visit->discounted))
            continue;
        returns->lowest = visit->discounted;
        returns->has_finished = true;
    }
    for (Visit *visit = visits; visit < visits + n_visits; visit++) {
        const StateReturns *returns = &of_states[visit->state];
        if (!visit->forfeit) continue;
        visit->discounted =
            returns->has_finished ? fmin(visit->discounted, returns->lowest - penalty) : 0;
    }
}

/* GiGPO (Feng et al., arXiv 2505.10978): adds to each call's advantage its discounted return,
 * normalised among the group's calls in the same state. An intrinsic reward is the last call's. */
static void add_gigpo(TrajectoryGroup *group, const AdvantageOptions *options) {
    AUTO(string_map_free) StringMap states = {0};
    AUTO_FREE VEC(Visit) visits = {0};
    for (size_t i = 0; i < group->trajectories.n; i++) {
        Trajectory *trajectory = &group->trajectories.items[i];
        if (trajectory->failed) continue;
        double discounted = trajectory->intrinsic;
        for (size_t c = trajectory->calls.n; c-- > 0;) {
            ModelCall *call = &trajectory->calls.items[c];
            discounted += call->reward;
            if (call->observation) {
                size_t state =
                    string_map_number(&states, call->observation, strlen(call->observation));
                VEC_PUSH(&visits, (Visit){call, discounted, state, trajectory->forfeit});
            }
            discounted *= options->gigpo_gamma;
        }
    }
    AUTO_FREE StateReturns *of_states = NEW_ARRAY(StateReturns, states.n);
    cap_forfeits(visits.items, visits.n, of_states, options->penalty);
    for (const Visit *visit = visits.items; visit < visits.items + visits.n; visit++)
        moments_add(&of_states[visit->state].moments, visit->discounted);
    for (const Visit *visit = visits.items; visit < visits.items + visits.n; visit++) {
        const Moments *moments = &of_states[visit->state].moments;
        double advantage = options->scale_rewards == SCALE_NONE
                               ? visit->discounted - moments->mean
                               : moments_normalise(moments, visit->discounted);
        visit->call->advantage += (float)(options->gigpo_weight * advantage);
    }
}

/* RLOO: a score less the mean of the n - 1 others is n / (n - 1) times that less the mean of all.
 */
static void leave_one_out(TrajectoryGroup *group, const AdvantageOptions *options) {
    (void)options;
    Trajectory *first = group->trajectories.items;
    double n = 0;
    for (size_t i = 0; i < group->trajectories.n; i++) n += !first[i].failed;
    for (size_t i = 0; n > 1 && i < group->trajectories.n; i++)
        for (size_t c = 0; c < first[i].calls.n; c++)
            first[i].calls.items[c].advantage *= (float)(n / (n - 1));
}

static void credit_graph(TrajectoryGroup *group, const AdvantageOptions *options) {
    state_graph_credit(group, options->graph_gamma, options->penalty);
}

/* The values of train.advantage: the name, whether the device normalises a score for each call or
 * for each trajectory, and a function that then changes the group's advantages, or NULL. */
#define FOR_EACH_ESTIMATOR(X)                                                                      \
    X("episode", false, NULL)                                                                      \
    X("turn", true, NULL)                                                                          \
    X("gigpo", false, add_gigpo)                                                                   \
    X("graph", false, credit_graph)                                                                \
    X("rloo", false, leave_one_out)

typedef struct {
    bool per_call;
    void (*refine)(TrajectoryGroup *, const AdvantageOptions *);
} Estimator;

#define AS_NAME(name, per_call, refine) name,
#define AS_ESTIMATOR(name, per_call, refine) {per_call, refine},
static const char *const ESTIMATOR_NAMES[] = {FOR_EACH_ESTIMATOR(AS_NAME) NULL};
static const Estimator ESTIMATORS[] = {FOR_EACH_ESTIMATOR(AS_ESTIMATOR)};
static const char *const SCALE_NAMES[] = {[SCALE_BY_GROUP] = "group", [SCALE_NONE] = "none", NULL};

#define ROWS_OF AdvantageOptions
const ConfigRow ADVANTAGE_ROWS[] = {
    CHOICE_ROW(estimator, "train.advantage", 0, ESTIMATOR_NAMES, KEY_TRAINING,
               "Normalise one score per episode or one per turn. gigpo adds to the first a "
               "comparison of turns with the same observation. graph compares the actions taken in "
               "one state, by their values on the group's state graph. fork uses the graph "
               "wherever it offers a comparison, and this elsewhere. rloo takes an episode's score "
               "less the mean of the others', unscaled."),
    CHOICE_ROW(scale_rewards, "train.scale_rewards", SCALE_BY_GROUP, SCALE_NAMES, KEY_TRAINING,
               "Divide advantages by their group's standard deviation, or by nothing. Those from "
               "the state graph are always scaled."),
    NUMBER_ROW(graph_gamma, "train.graph_gamma", 0.95, 0, 0.999, KEY_TRAINING,
               "For graph and fork: the discount on the next state's value."),
    NUMBER_ROW(gigpo_gamma, "train.gigpo_gamma", 0.95, 0, 1, KEY_TRAINING,
               "For gigpo: the discount on the rewards still to come, for each turn."),
    NUMBER_ROW(gigpo_weight, "train.gigpo_weight", 1, 0, 1e6, KEY_TRAINING,
               "For gigpo: weight of the turns' comparison."),
    NUMBER_ROW(penalty, "train.penalty", 1, 0, 1e6, KEY_TRAINING,
               "Taken off the score for invalid turns."),
    {0},
};

bool advantages_check(const AdvantageOptions *options, Error *err) {
    if (options->scale_rewards == SCALE_NONE &&
        ESTIMATORS[options->estimator].refine == credit_graph)
        return error_set(err, "train.advantage=graph scales the advantages in each state, so it "
                              "cannot take train.scale_rewards=none");
    return true;
}

Advantages advantages_lay_out(Arena *arena, const AdvantageOptions *options, size_t max_groups,
                              size_t max_trajectories, size_t max_calls) {
    Advantages advantages = {.device = arena->device,
                             .options = options,
                             .max_groups = max_groups,
                             .max_trajectories = max_trajectories,
                             .max_calls = max_calls};
    advantages.starts = ARENA_ARRAY(arena, int32_t, max_groups + 1);
    advantages.outcomes = ARENA_ARRAY(arena, Outcome, max_trajectories);
    advantages.invalid = ARENA_ARRAY(arena, uint8_t, max_calls);
    advantages.group_credits = ARENA_ARRAY(arena, GroupCredit, max_groups);
    advantages.credits = ARENA_ARRAY(arena, EpisodeCredit, max_trajectories);
    advantages.call_advantages = ARENA_ARRAY(arena, float, max_calls);
    return advantages;
}

/* Consecutive groups, flattened for the kernel. */
typedef struct {
    TrajectoryGroup *groups;
    size_t n_groups;
    Ids starts;
    VEC(Outcome) outcomes;
    VEC(uint8_t) invalid;
} Chunk;

/* Adds the next group, unless the buffers have no room for it. */
static bool chunk_grow(Chunk *chunk, const Advantages *advantages) {
    const TrajectoryGroup *group = &chunk->groups[chunk->n_groups];
    const Trajectory *first = group->trajectories.items;
    size_t n_calls = chunk->invalid.n;
    for (size_t i = 0; i < group->trajectories.n; i++) n_calls += first[i].calls.n;
    if (chunk->n_groups == advantages->max_groups || n_calls > advantages->max_calls ||
        chunk->outcomes.n + group->trajectories.n > advantages->max_trajectories)
        return false;
    for (size_t i = 0; i < group->trajectories.n; i++) {
        const Trajectory *trajectory = &first[i];
        VEC_PUSH(&chunk->outcomes, (Outcome){.reward = trajectory->reward + trajectory->intrinsic,
                                             .success = trajectory->success,
                                             .first_turn = (int32_t)chunk->invalid.n,
                                             .n_turns = (int32_t)trajectory->calls.n,
                                             .skill_arm = trajectory->skill_arm,
                                             .failed = trajectory->failed,
                                             .forfeit = trajectory->forfeit});
        for (size_t c = 0; c < trajectory->calls.n; c++)
            VEC_PUSH(&chunk->invalid, trajectory->calls.items[c].invalid);
    }
    VEC_PUSH(&chunk->starts, (int32_t)chunk->outcomes.n);
    chunk->n_groups++;
    return true;
}

static void *download(Device *device, const void *memory, size_t n_items, size_t item_bytes) {
    void *host = alloc_zeroed(n_items, item_bytes);
    if (n_items) device->download(device, host, memory, n_items * item_bytes);
    return host;
}

static void normalise(const Chunk *chunk, const Advantages *advantages, double credit_weight) {
    Device *device = advantages->device;
    const Estimator *estimator = &ESTIMATORS[advantages->options->estimator];
    UPLOAD_VEC(device, advantages->starts, &chunk->starts);
    if (chunk->outcomes.n) UPLOAD_VEC(device, advantages->outcomes, &chunk->outcomes);
    if (chunk->invalid.n) UPLOAD_VEC(device, advantages->invalid, &chunk->invalid);
    device->advantages(device, advantages->group_credits, advantages->credits,
                       advantages->call_advantages,
                       &(Outcomes){.n_groups = (int)chunk->n_groups,
                                   .starts = advantages->starts,
                                   .episodes = advantages->outcomes,
                                   .turn_invalid = advantages->invalid,
                                   .credit_weight = credit_weight,
                                   .penalty = advantages->options->penalty,
                                   .per_turn = estimator->per_call,
                                   .unscaled = advantages->options->scale_rewards == SCALE_NONE ||
                                               estimator->refine == leave_one_out});
    AUTO_FREE GroupCredit *of_groups =
        download(device, advantages->group_credits, chunk->n_groups, sizeof *of_groups);
    AUTO_FREE EpisodeCredit *credits =
        download(device, advantages->credits, chunk->outcomes.n, sizeof *credits);
    AUTO_FREE float *of_calls =
        download(device, advantages->call_advantages, chunk->invalid.n, sizeof *of_calls);
    for (size_t g = 0, next = 0, next_call = 0; g < chunk->n_groups; g++) {
        TrajectoryGroup *group = &chunk->groups[g];
        group->paired = of_groups[g].paired;
        group->credit = of_groups[g].credit;
        for (size_t i = 0; i < group->trajectories.n; i++, next++) {
            Trajectory *trajectory = &group->trajectories.items[i];
            trajectory->credit = credits[next].credit;
            trajectory->intrinsic += credits[next].intrinsic;
            for (size_t c = 0; c < trajectory->calls.n; c++)
                trajectory->calls.items[c].advantage = of_calls[next_call++];
        }
    }
}

bool advantages_assign(const Advantages *advantages, TrajectoryGroups *groups, double credit_weight,
                       Error *err) {
    for (size_t first = 0; first < groups->n;) {
        Chunk chunk = {.groups = groups->items + first};
        VEC_PUSH(&chunk.starts, 0);
        while (first < groups->n && chunk_grow(&chunk, advantages)) first++;
        if (chunk.n_groups) normalise(&chunk, advantages, credit_weight);
        VEC_FREE(&chunk.starts);
        VEC_FREE(&chunk.outcomes);
        VEC_FREE(&chunk.invalid);
        if (chunk.n_groups == 0)
            return error_set(err,
                             "a group of %zu trajectories does not fit the memory plan, which has "
                             "room for %zu trajectories and %zu calls",
                             chunk.groups->trajectories.n, advantages->max_trajectories,
                             advantages->max_calls);
    }
    const Estimator *estimator = &ESTIMATORS[advantages->options->estimator];
    for (size_t g = 0; estimator->refine && g < groups->n; g++)
        estimator->refine(&groups->items[g], advantages->options);
    return device_finish(advantages->device, err);
}
