#include "skillbank/fork/states.h"

#include "engine/base/rng.h"
#include "engine/base/string_map.h"

static uint64_t add_move(uint64_t history, const Turn *turn) {
    return rng_derive_text(rng_derive(history, turn->seen), turn_played(turn));
}

static void assign_with_history(Group *group, size_t n_shown) {
    for (size_t e = 0; e < group_count_played(group); e++) {
        const Episode *episode = group_played(group, e);
        Turn *turns = episode->turns.items;
        uint64_t history = 0;
        for (size_t t = 0; t < episode->turns.n; t++) {
            if (t > n_shown) {
                history = 0;
                for (size_t k = t - n_shown; k < t; k++) history = add_move(history, &turns[k]);
            }
            turns[t].state = turns[t].is_named ? turns[t].seen : rng_derive(history, turns[t].seen);
            history = add_move(history, &turns[t]);
        }
    }
}

/* What followed a turn: the next state, which holds the reward, or how the episode ended. */
static int64_t hash_result(const Episode *episode, size_t t) {
    if (t + 1 < episode->turns.n) return (int64_t)(episode->turns.items[t + 1].seen >> 1);
    AUTO_FREE char *ending = text_format("%g %d", episode->turns.items[t].reward, episode->success);
    return (int64_t)(rng_derive_text(0, ending) >> 1);
}

static bool is_consistent(const Group *group) {
    AUTO(string_map_free) StringMap results = {0};
    for (size_t e = 0; e < group_count_played(group); e++) {
        const Episode *episode = group_played(group, e);
        bool is_cut = episode->out_of_turns || episode->error;
        for (size_t t = 0; t + is_cut < episode->turns.n; t++) {
            const Turn *turn = &episode->turns.items[t];
            if (turn->is_named) continue;
            uint64_t edge = rng_derive_text(turn->state, turn_played(turn));
            int64_t before = string_map_get(&results, (const char *)&edge, sizeof edge);
            if (before >= 0 && before != hash_result(episode, t)) return false;
            string_map_put(&results, (const char *)&edge, sizeof edge, hash_result(episode, t));
        }
    }
    return true;
}

void states_assign(Group *group, size_t n_shown) {
    assign_with_history(group, n_shown);
    if (!is_consistent(group)) assign_with_history(group, SIZE_MAX);
}
