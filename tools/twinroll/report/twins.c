#include "tools/twinroll/report/twins.h"

#include "engine/base/json.h"

/* A paper-sized step has about 4,000 turns in 20 MB. */
enum { MAX_PAIRS = 3, ENOUGH_TURNS = 1000 };

/* Each outweighs all before it. Which of the two won plays no part. */
enum { THEY_PART = 1, ONE_WINS = 2, SKILLS_SHOWN = 4, NO_ERROR = 8 };

typedef struct {
    TwinsList *found;
    VEC(cJSON *) group;
    size_t n_turns;
    bool has_enough;
} Search;

static bool differ_in(const cJSON *a, const cJSON *b, const char *key) {
    return !text_equal(json_string(a, key, ""), json_string(b, key, ""));
}

static int find_parting(const cJSON *left, const cJSON *right) {
    const cJSON *a = json_get(left, "turns")->child, *b = json_get(right, "turns")->child;
    int turn = 0;
    for (; a && b; a = a->next, b = b->next, turn++)
        if (differ_in(a, b, "observation") || differ_in(a, b, "action")) break;
    return a || b ? turn : -1;
}

static bool saw_skills(const cJSON *episode) {
    const cJSON *turns = json_get(episode, "turns"), *turn = NULL;
    cJSON_ArrayForEach (turn, turns)
        if (cJSON_GetArraySize(json_get(turn, "step_skills"))) return true;
    return cJSON_GetArraySize(json_get(episode, "task_skills"));
}

static bool is_won(const cJSON *episode) { return json_bool(episode, "success", false); }

/* Where success is unknown, the reward tells. */
static bool end_differently(const cJSON *a, const cJSON *b) {
    return json_get(a, "success") || json_get(b, "success")
               ? is_won(a) != is_won(b)
               : json_number(a, "reward", 0) != json_number(b, "reward", 0);
}

static Twins pair_up(cJSON *a, cJSON *b) {
    Twins twins = {.episodes = {a, b}, .parting = find_parting(a, b)};
    twins.interest = THEY_PART * (twins.parting >= 0) + ONE_WINS * end_differently(a, b) +
                     SKILLS_SHOWN * saw_skills(b) +
                     NO_ERROR * (!json_get(a, "error") && !json_get(b, "error"));
    return twins;
}

static void delete_episodes(const Twins *twins) {
    for (int side = 0; side < 2; side++) cJSON_Delete(twins->episodes[side]);
}

/* Copies the episodes. Of equals, the earlier group stays ahead. */
static void keep(TwinsList *found, Twins twins) {
    for (int side = 0; side < 2; side++)
        twins.episodes[side] = cJSON_Duplicate(twins.episodes[side], true);
    VEC_PUSH(found, twins);
    size_t at = found->n - 1;
    for (; at && found->items[at - 1].interest < twins.interest; at--)
        found->items[at] = found->items[at - 1];
    found->items[at] = twins;
    if (found->n > MAX_PAIRS) delete_episodes(&found->items[--found->n]);
}

static void end_group(Search *search) {
    cJSON **episodes = search->group.items;
    size_t half = search->group.n / 2;
    Twins best = {.interest = -1};
    for (size_t k = 0; k < half; k++) {
        Twins twins = pair_up(episodes[k], episodes[half + k]);
        if (twins.interest > best.interest) best = twins;
    }
    for (size_t e = 0; e < search->group.n; e++) {
        if (json_get(episodes[e], "error") && !json_bool(episodes[e], "forfeit", false)) continue;
        best.n_played[e >= half]++;
        best.n_won[e >= half] += is_won(episodes[e]);
    }
    if (half) keep(search->found, best);
    while (search->group.n) cJSON_Delete(episodes[--search->group.n]);
}

static bool visit_episode(void *user, const cJSON *episode, size_t line, Error *err) {
    (void)line;
    Search *search = user;
    const cJSON *turns = json_get(episode, "turns");
    double group = json_number(episode, "group", -1);
    if (group < 0 || !cJSON_IsArray(turns))
        return error_set(err, "an episode needs a \"group\" number and a \"turns\" list");
    if (search->group.n && group != json_number(search->group.items[0], "group", -1)) {
        end_group(search);
        search->has_enough = search->n_turns >= ENOUGH_TURNS;
        if (search->has_enough) return error_set(err, "enough is read");
    }
    search->n_turns += (size_t)cJSON_GetArraySize(turns);
    VEC_PUSH(&search->group, cJSON_Duplicate(episode, true));
    return true;
}

bool twins_find(TwinsList *found, const char *path, Error *err) {
    Search search = {.found = found};
    bool ok = json_lines_read(path, visit_episode, &search, err) || search.has_enough;
    if (ok) end_group(&search);
    /* The halves of a group that a fault cut short are not its arms. */
    while (search.group.n) cJSON_Delete(search.group.items[--search.group.n]);
    VEC_FREE(&search.group);
    return ok;
}

void twins_free(TwinsList *list) {
    for (size_t i = 0; i < list->n; i++) delete_episodes(&list->items[i]);
    VEC_FREE(list);
}
