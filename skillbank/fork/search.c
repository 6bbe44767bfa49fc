#include "skillbank/fork/search.h"

#include <math.h>

#include "engine/base/rng.h"
#include "engine/base/string_map.h"

/* Judging */

static bool is_sound(const Episode *episode) { return !episode->error && !episode->fork.dropped; }

/* The run as a whole decides later whether rewards stand for success, but a fork cannot wait. */
static bool has_binary_rewards(const Group *group) {
    for (size_t e = 0; e < group_count_played(group); e++)
        if (!episode_has_binary_reward(group_played(group, e))) return false;
    return true;
}

static bool has_succeeded(const Episode *episode, bool is_binary) {
    return is_sound(episode) &&
           (episode->success_unknown ? is_binary && episode->reward == 1 : episode->success);
}

static uint64_t forked_state(const Episode *twin) {
    return twin->fork.parent->turns.items[twin->fork.turn].state;
}

static bool passes_through(const Episode *episode, uint64_t state) {
    for (size_t t = episode->fork.turn; t < episode->turns.n; t++)
        if (episode->turns.items[t].state == state) return true;
    return false;
}

/* What a twin is compared with: its parent, and the rollouts through its state. */
typedef struct {
    double best, mean; /* of the returns of those that finished; -infinity if none did */
    double outcome;    /* the mean of all */
} Rivals;

static Rivals find_rivals(const Group *group, const Episode *twin) {
    Rivals rivals = {.best = -INFINITY};
    double n_all = 0, n_finished = 0;
    uint64_t state = forked_state(twin);
    for (size_t e = 0; e < group_count_played(group); e++) {
        const Episode *other = group_played(group, e);
        if (other != twin->fork.parent &&
            (other->fork.parent || !episode_counts(other) || !passes_through(other, state)))
            continue;
        rivals.outcome += (episode_outcome(other, group) - rivals.outcome) / ++n_all;
        if (!is_sound(other)) continue;
        rivals.best = fmax(rivals.best, other->reward);
        rivals.mean += (other->reward - rivals.mean) / ++n_finished;
    }
    if (n_finished == 0) rivals.mean = -INFINITY;
    return rivals;
}

/* By more than the order of a sum can account for. */
static bool exceeds(double a, double b) { return a - 1e-9 * fabs(a) > b; }

/* Only a winner from the same place counts, whose luck this twin may have shared. */
static double find_shortfall(const Group *group, const Episode *twin) {
    double mean = find_rivals(group, twin).mean, best = mean;
    if (!is_sound(twin) || twin->fork.skill_id || !exceeds(mean, twin->reward)) return 0;
    for (size_t t = 0; t < group->twins.n; t++) {
        const Episode *other = group->twins.items[t];
        if (other->fork.won && forked_state(other) == forked_state(twin))
            best = fmax(best, other->reward);
    }
    return best > mean ? fmin(1, (mean - twin->reward) / (best - mean)) : 0;
}

/* Where a later fork succeeded too, the episode had not yet gone wrong. A twin that leaves it there
 * has only found another way, often by luck, and would unteach a sound one. */
static bool is_early(const Group *group, const Episode *twin, bool is_binary) {
    for (size_t t = 0; !twin->fork.skill_id && t < group->twins.n; t++) {
        const Episode *other = group->twins.items[t];
        if (other->fork.turn > twin->fork.turn && !exceeds(twin->reward, other->reward) &&
            has_succeeded(other, is_binary))
            return true;
    }
    return false;
}

static bool has_won(const Group *group, const Episode *twin, bool is_binary) {
    if (has_succeeded(twin, is_binary)) return !is_early(group, twin, is_binary);
    return is_sound(twin) && exceeds(twin->reward, find_rivals(group, twin).best);
}

void search_judge(Group *group) {
    bool is_binary = has_binary_rewards(group);
    Episode **twins = group->twins.items;
    for (size_t t = 0; t < group->twins.n; t++)
        twins[t]->fork.kept = twins[t]->fork.won = has_won(group, twins[t], is_binary);
    for (size_t t = group->twins.n; t-- > 0;)
        for (size_t p = 0; twins[t]->fork.kept && p < t; p++)
            twins[p]->fork.kept |= twins[t]->fork.parent == twins[p];
    for (size_t t = 0; t < group->twins.n; t++) {
        Fork *fork = &twins[t]->fork;
        fork->shortfall = fork->kept ? 0 : find_shortfall(group, twins[t]);
        fork->kept |= fork->shortfall > 0;
    }
}

double search_credit(const Group *group, const Episode *twin) {
    return episode_outcome(twin, group) - find_rivals(group, twin).outcome;
}

/* Choosing states */

enum { TWINS_PER_GUESS = 2 };

typedef struct {
    const Episode *parent;
    size_t turn;     /* the earliest at which the state was reached, by `parent` */
    double peak;     /* the highest return so far on its way there */
    size_t n_visits; /* by rollouts */
    size_t n_twins;  /* that were forked there */
    bool follows_reward, precedes_loss;
} StateVisits;

typedef struct {
    StringMap numbers;
    StringMap tried; /* actions, by their state and by ANYWHERE */
    VEC(StateVisits) states;
    size_t horizon; /* the turns of the longest episode */
} VisitedStates;

static const uint64_t ANYWHERE = 0;

static void visited_free(VisitedStates *visited) {
    string_map_free(&visited->numbers);
    string_map_free(&visited->tried);
    VEC_FREE(&visited->states);
}

static StateVisits *find_state(VisitedStates *visited, uint64_t state) {
    size_t number = string_map_number(&visited->numbers, (const char *)&state, sizeof state);
    if (number == visited->states.n) VEC_PUSH(&visited->states, (StateVisits){0});
    return &visited->states.items[number];
}

static void mark_tried(VisitedStates *visited, uint64_t state, const char *action) {
    uint64_t edge = rng_derive_text(state, action);
    string_map_put(&visited->tried, (const char *)&edge, sizeof edge, 0);
}

static bool was_tried(const VisitedStates *visited, uint64_t state, const char *action) {
    uint64_t edge = rng_derive_text(state, action);
    return string_map_get(&visited->tried, (const char *)&edge, sizeof edge) >= 0;
}

static void add_visits(VisitedStates *visited, const Episode *episode) {
    size_t after_reward = 0;
    for (size_t t = 0; t < episode->turns.n; t++)
        if (episode->turns.items[t].reward > 0) after_reward = t + 1;
    double so_far = 0, peak = 0;
    for (size_t t = 0; t < episode->turns.n; t++) {
        const Turn *turn = &episode->turns.items[t];
        if (t >= episode->fork.turn) {
            StateVisits *state = find_state(visited, turn->state);
            if (!state->parent || t < state->turn)
                state->parent = episode, state->turn = t, state->peak = peak;
            state->n_visits += !episode->fork.parent;
            state->follows_reward |= t > 0 && t == after_reward;
            state->precedes_loss |= t + 1 == episode->turns.n && !episode->out_of_turns;
            mark_tried(visited, turn->state, turn_played(turn));
            mark_tried(visited, ANYWHERE, turn_played(turn));
        }
        so_far += turn->reward;
        peak = fmax(peak, so_far);
    }
    visited->horizon = MAX(visited->horizon, episode->turns.n);
}

static VisitedStates list_states(const Group *group) {
    VisitedStates visited = {0};
    for (size_t e = 0; e < group_count_played(group); e++) {
        const Episode *episode = group_played(group, e);
        if (episode->fork.parent && !episode->fork.skill_id)
            find_state(&visited, forked_state(episode))->n_twins++;
        if (episode_counts(episode) && !episode->fork.dropped) add_visits(&visited, episode);
    }
    return visited;
}

/* Nothing points to it as the place where an episode went wrong. */
static bool is_guess(const StateVisits *state) {
    return !state->follows_reward && !state->precedes_loss;
}

/* Progress comes first, and then depth, so that the search backs off towards the start. Guesses
 * take turns, beginning where the rollouts met or went round in circles. */
static int compare_promise(const void *left, const void *right) {
    const StateVisits *a = *(StateVisits *const *)left, *b = *(StateVisits *const *)right;
    if (a->peak != b->peak) return COMPARE(b->peak, a->peak);
    if (a->follows_reward != b->follows_reward)
        return COMPARE(b->follows_reward, a->follows_reward);
    if (is_guess(a) != is_guess(b)) return COMPARE(is_guess(a), is_guess(b));
    if (is_guess(a) && a->n_twins != b->n_twins) return COMPARE(a->n_twins, b->n_twins);
    if (is_guess(a) && a->n_visits != b->n_visits) return COMPARE(b->n_visits, a->n_visits);
    if (a->turn != b->turn) return COMPARE(b->turn, a->turn);
    if (a->n_visits != b->n_visits) return COMPARE(b->n_visits, a->n_visits);
    return COMPARE(a, b);
}

/* A guess must leave a twin turns enough, where its parent ran out of them. */
static bool is_candidate(const StateVisits *state, size_t horizon, bool replays) {
    if (state->turn == 0) return true;
    bool is_late = state->parent->out_of_turns && 2 * state->turn > horizon;
    return replays && (!is_guess(state) || (state->n_visits && !is_late));
}

/* False once replays have been tried, and none has come through, and for an outside agent, whose
 * tools may have real effects. */
static bool can_replay(const Group *group) {
    for (const Episode *episode = group->episodes; episode < group->episodes + group->n_episodes;
         episode++)
        if (episode->turns.n && episode->turns.items->request) return false;
    bool has_failed = false;
    for (size_t t = 0; t < group->twins.n; t++) {
        const Fork *fork = &group->twins.items[t]->fork;
        if (fork->turn > 0 && !fork->dropped) return true;
        has_failed |= fork->dropped;
    }
    return !has_failed;
}

bool search_is_over(const Group *group) {
    bool is_binary = has_binary_rewards(group);
    for (size_t e = 0; e < group_count_played(group); e++) {
        const Episode *episode = group_played(group, e);
        if (has_succeeded(episode, is_binary) || (episode->fork.differs && episode->fork.turn == 0))
            return true;
    }
    return false;
}

static size_t count_twins_left(const Group *group, const ForkOptions *options) {
    double turns_left = 0;
    for (size_t e = 0; e < group_count_played(group); e++) {
        const Episode *episode = group_played(group, e);
        double n_own = (double)episode_count_own_turns(episode);
        turns_left += episode->fork.parent ? -n_own : options->budget * n_own;
    }
    return turns_left > 0 ? (size_t)options->twins - MIN(group->twins.n, (size_t)options->twins)
                          : 0;
}

static void list_untried(ForkPoint *point, const VisitedStates *visited, uint64_t state) {
    const Turn *turn = &point->parent->turns.items[point->turn];
    for (size_t a = 0; a < turn->actions.n; a++)
        if (!was_tried(visited, state, turn->actions.items[a]))
            VEC_PUSH(&point->untried, turn->actions.items[a]);
}

/* A state that has had a full wave is forked again only if that exhausts its actions. A guess
 * begins with those that are new to the whole group. */
static void add_point(ForkWave *wave, const StateVisits *state, const VisitedStates *visited,
                      size_t width) {
    const Turn *turn = &state->parent->turns.items[state->turn];
    ForkPoint point = {.parent = state->parent, .turn = state->turn};
    if (is_guess(state)) list_untried(&point, visited, ANYWHERE);
    if (!point.untried.n) list_untried(&point, visited, turn->state);
    size_t n_untried = point.untried.n;
    if ((turn->actions.n && !n_untried) ||
        (state->n_twins >= width && (!n_untried || n_untried > width)))
        VEC_FREE(&point.untried);
    else
        VEC_PUSH(&wave->points, point);
}

/* A wave is for one state, or for several guesses that have made the same progress. */
ForkWave search_choose(const Group *group, const ForkOptions *options) {
    size_t width = (size_t)options->width;
    ForkWave wave = {.n_twins = MIN(count_twins_left(group, options), width)};
    if (wave.n_twins == 0) return wave;
    AUTO(visited_free) VisitedStates visited = list_states(group);
    AUTO_FREE VEC(StateVisits *) candidates = {0};
    bool replays = can_replay(group);
    for (StateVisits *state = visited.states.items; state < visited.states.items + visited.states.n;
         state++)
        if (state->parent && is_candidate(state, visited.horizon, replays))
            VEC_PUSH(&candidates, state);
    VEC_SORT(&candidates, compare_promise);
    for (size_t c = 0; c < candidates.n && wave.points.n * TWINS_PER_GUESS < wave.n_twins; c++) {
        const StateVisits *state = candidates.items[c];
        if (wave.points.n && (!is_guess(state) || !is_guess(candidates.items[c - 1]) ||
                              state->peak != candidates.items[c - 1]->peak))
            break;
        add_point(&wave, state, &visited, width);
    }
    return wave;
}

void search_add_twins(Group *group, const ForkWave *wave) {
    for (size_t p = 0, n_left = wave->n_twins; p < wave->points.n; p++) {
        const ForkPoint *point = &wave->points.items[p];
        size_t n_twins = n_left / (wave->points.n - p);
        if (point->untried.n) n_twins = MIN(n_twins, point->untried.n);
        n_left -= n_twins;
        for (size_t t = 0; t < n_twins; t++) {
            Episode *twin = group_add_twin(group, point->parent, point->turn);
            for (size_t a = t; a < point->untried.n; a += n_twins)
                strings_add(&twin->fork.options, point->untried.items[a]);
        }
    }
}

void fork_wave_free(ForkWave *wave) {
    for (size_t p = 0; p < wave->points.n; p++) VEC_FREE(&wave->points.items[p].untried);
    VEC_FREE(&wave->points);
}
