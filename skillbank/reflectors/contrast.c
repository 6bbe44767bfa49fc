/* The contrast reflector. Its skills are terse, since a small model pays for every token. */
#include "engine/base/string_map.h"
#include "skillbank/reflectors/reflector.h"
#include "skillbank/transcript.h"

enum {
    MAX_QUOTED_CHARACTERS = 80, /* of a task or an action */
    MAX_PLAN_ACTIONS = 6,
    /* An action that did nothing, or one and its undoing. Observations show only part of a state,
     * so a longer way back to the same one may have done something, such as fetch an object. */
    MAX_DETOUR_TURNS = 2,
};

/* Borrows from a transcript. */
typedef struct {
    const char *observation, *action;
    double reward;
} RouteStep;

typedef VEC(RouteStep) Route;

static RouteStep move_of(const Transcript *transcript, size_t turn) {
    return (RouteStep){transcript->observations.items[turn], transcript->actions.items[turn],
                       transcript->rewards.items[turn]};
}

static void add_excerpt(Text *text, const char *string) {
    size_t n_bytes = excerpt_bytes(string, MAX_QUOTED_CHARACTERS);
    text_add_bytes(text, string, n_bytes);
    if (string[n_bytes]) text_add(text, "...");
}

/* A new string: an excerpt of `middle` between the other two. */
static char *phrase(const char *before, const char *middle, const char *after) {
    Text text = {0};
    text_add(&text, before);
    add_excerpt(&text, middle);
    text_add(&text, after);
    return text_take(&text);
}

/* Whether two observations are equal, but for whole sentences at the start of one. Environments
 * often put a remark, such as "Nothing happens.", before an unchanged view. */
static bool same_view(const char *a, const char *b) {
    size_t a_bytes = strlen(a), b_bytes = strlen(b);
    if (a_bytes == b_bytes) return text_equal(a, b);
    const char *longer = a_bytes > b_bytes ? a : b, *view = a_bytes > b_bytes ? b : a;
    size_t remark_bytes = MAX(a_bytes, b_bytes) - MIN(a_bytes, b_bytes);
    return *view && remark_bytes >= 2 && text_starts_with(longer + remark_bytes - 2, ". ") &&
           text_equal(longer + remark_bytes, view);
}

/* The success's moves, less its detours and its turns with no action. A way back whose last
 * move paid is no detour: that move did something which the observation does not show. */
static Route direct_route(const Transcript *success) {
    Route route = {0};
    size_t n_needed = 0; /* the first moves, which no later detour takes away */
    for (size_t t = 0; t < success->actions.n; t++) {
        RouteStep move = move_of(success, t);
        for (size_t back = MIN(route.n - n_needed, MAX_DETOUR_TURNS); back > 0; back--) {
            if (!same_view(route.items[route.n - back].observation, move.observation)) continue;
            if (VEC_LAST(&route).reward > 0)
                n_needed = route.n;
            else
                route.n -= back;
            break;
        }
        if (*move.action) VEC_PUSH(&route, move);
    }
    return route;
}

/* Where on the route a move is made, for an episode that has come as far as move `reached`; or
 * route->n if nowhere. The same view places it at that move or the next. To place it further
 * on, skipping moves that may matter, the action must be equal too. */
static size_t place_on_route(const Route *route, size_t reached, RouteStep move) {
    for (size_t at = reached; at < route->n; at++)
        if (same_view(route->items[at].observation, move.observation) &&
            (at <= reached + 1 || text_equal(route->items[at].action, move.action)))
            return at;
    return route->n;
}

/* Names what the success did where the failure last left its route. The failure came back from
 * its earlier departures. The wrong action goes unsaid, as a small model copies what it reads. */
static void describe_departure(Reflection *reflection, const Transcript *failure,
                               const Route *route) {
    size_t reached = 0, missed = route->n;
    for (size_t t = 0; t < failure->actions.n; t++) {
        RouteStep move = move_of(failure, t);
        size_t at = place_on_route(route, reached, move);
        if (at == route->n) continue;
        bool follows = text_equal(move.action, route->items[at].action);
        reached = follows ? at + 1 : at;
        if (follows) continue;
        missed = at;
        reflection->wrong_turn = (int)t;
    }
    if (missed == route->n) return;
    reflection->skills[POOL_STEP] = (SkillText){
        .title = missed == 0 ? alloc_string("First move")
                             : phrase("After ", route->items[missed - 1].action, ""),
        .principle = phrase("\"", route->items[missed].action, "\" led to success"),
        .when_to_apply = phrase("On seeing: ", route->items[missed].observation, ""),
    };
}

/* The title is the task, so that the plan reads as a worked example beside a similar one. Of a long
 * plan it keeps the end, since the start is mostly search. */
static void describe_plan(Reflection *reflection, const char *task, const Route *route) {
    size_t first = route->n - MIN(route->n, MAX_PLAN_ACTIONS);
    Text plan = {0};
    if (first > 0) text_add(&plan, "end with ");
    for (size_t at = first; at < route->n; at++) {
        if (at > first) text_add(&plan, ", ");
        add_excerpt(&plan, route->items[at].action);
    }
    reflection->skills[POOL_TASK] = (SkillText){
        .title = phrase("", task, ""),
        .principle = text_take(&plan),
        .when_to_apply = alloc_string("In tasks like this one"),
    };
}

/* The first turn that repeats an earlier action, earns nothing and leaves the observation as it
 * was, or -1. */
static int find_idle_repeat(const Transcript *failure) {
    AUTO(string_map_free) StringMap tried = {0};
    int found = -1;
    for (size_t t = 0; t < failure->actions.n && found < 0; t++) {
        const char *action = failure->actions.items[t];
        if (*action && failure->rewards.items[t] <= 0 &&
            string_map_get(&tried, action, strlen(action)) >= 0 &&
            same_view(failure->observations.items[t], failure->observations.items[t + 1]))
            found = (int)t;
        string_map_put(&tried, action, strlen(action), 0);
    }
    return found;
}

/* With no success to compare, says only what the failure itself shows. A last action that paid is
 * not to blame, though the episode ended with it. */
static void describe_mistake(Reflection *reflection, const Transcript *failure) {
    int last_turn = (int)failure->actions.n - 1;
    bool lost = !failure->out_of_turns && last_turn >= 0 && *failure->actions.items[last_turn] &&
                failure->rewards.items[last_turn] <= 0;
    int turn = lost ? last_turn : find_idle_repeat(failure);
    if (turn < 0) return;
    const char *action = failure->actions.items[turn];
    reflection->wrong_turn = turn;
    reflection->skills[POOL_STEP] = (SkillText){
        .title = alloc_string("Avoid"),
        .principle = lost ? phrase("\"", action, "\" ended in failure")
                          : phrase("repeating \"", action, "\" changed nothing"),
        .when_to_apply = phrase("On seeing: ", failure->observations.items[turn], ""),
    };
}

static bool reflect(Reflector *reflector, Reflection *reflections, const RolloutPair *pairs,
                    size_t n, Error *err) {
    (void)reflector;
    (void)err;
    for (size_t i = 0; i < n; i++) {
        AUTO_FREE Route route = direct_route(&pairs[i].success);
        if (route.n > 0) {
            describe_departure(&reflections[i], &pairs[i].failure, &route);
            describe_plan(&reflections[i], pairs[i].task, &route);
        } else {
            describe_mistake(&reflections[i], &pairs[i].failure);
        }
    }
    return true;
}

static void destroy(Reflector *reflector) { free(reflector); }

Reflector *contrast_reflector_create(void) {
    Reflector *reflector = NEW(Reflector);
    *reflector = (Reflector){
        .needs = "a success in the group, an action that ends an episode in failure, or a repeated "
                 "action that changes nothing",
        .reflect = reflect,
        .destroy = destroy,
    };
    return reflector;
}
