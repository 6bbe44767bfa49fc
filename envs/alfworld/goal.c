#include "envs/alfworld/goal.h"

static const struct {
    const char *possible, *done, *action, *tool;
} TREATMENTS[] = {
    {"cleanable", "isclean", "cleanobject", "sinkbasintype"},
    {"heatable", "ishot", "heatobject", "microwavetype"},
    {"coolable", "iscool", "coolobject", "fridgetype"},
};

static int predicate(const World *world, const char *name, int arity) {
    int index = names_find(&world->predicates, name);
    return index >= 0 && world->arities[index] == arity ? index : IS_NEVER;
}

static void find_words(Goal *goal, const World *world) {
    goal->is = (Predicates){.at_location = predicate(world, "atlocation", 2),
                            .receptacle_at = predicate(world, "receptacleatlocation", 2),
                            .in_receptacle = predicate(world, "inreceptacle", 2),
                            .holds = predicate(world, "holds", 2),
                            .openable = predicate(world, "openable", 1),
                            .opened = predicate(world, "opened", 1),
                            .pickupable = predicate(world, "pickupable", 1),
                            .object_type = predicate(world, "objecttype", 2),
                            .receptacle_type = predicate(world, "receptacletype", 2),
                            .can_contain = predicate(world, "cancontain", 2)};
    goal->to = (Verbs){.go = names_find(&world->action_names, "gotolocation"),
                       .open = names_find(&world->action_names, "openobject"),
                       .examine = names_find(&world->action_names, "examinereceptacle"),
                       .take = names_find(&world->action_names, "pickupobject"),
                       .put = names_find(&world->action_names, "putobject"),
                       .use = names_find(&world->action_names, "toggleobject")};
}

/* The goal's next positive literal of a predicate after `last`, which may be NULL; or NULL. */
static const Literal *find_next(const Literals *literals, const Literal *last, int predicate) {
    for (const Literal *at = last ? last + 1 : literals->items; at < literals->items + literals->n;
         at++)
        if (at->predicate == predicate && !at->is_negated) return at;
    return NULL;
}

/* The kind that the goal gives a variable. */
static EntityId kind_of(const Literals *literals, int has_kind, Term variable) {
    for (const Literal *at = NULL; (at = find_next(literals, at, has_kind));)
        if (variable.is_variable && at->terms[0].is_variable && !at->terms[1].is_variable &&
            at->terms[0].index == variable.index && at->terms[1].index != MAX_ENTITIES)
            return at->terms[1].index;
    return NO_ENTITY;
}

static void read_placing(Goal *goal, const World *world, const Literals *literals) {
    const Predicates *is = &goal->is;
    for (const Literal *in = NULL; (in = find_next(literals, in, is->in_receptacle));) {
        goal->thing_kind = kind_of(literals, is->object_type, in->terms[0]);
        goal->place_kind = kind_of(literals, is->receptacle_type, in->terms[1]);
        goal->n_things++;
    }
    for (size_t i = 0; i < COUNT_OF(TREATMENTS); i++) {
        int is_treated = predicate(world, TREATMENTS[i].done, 1);
        int tool = names_find(&world->entity_ids, TREATMENTS[i].tool);
        if (tool < 0 || !find_next(literals, NULL, is_treated)) continue;
        goal->tool_kind = (EntityId)tool;
        goal->is_treatable = predicate(world, TREATMENTS[i].possible, 1);
        goal->is_treated = is_treated;
        goal->to_treat = names_find(&world->action_names, TREATMENTS[i].action);
    }
}

bool goal_read(Goal *goal, const World *world) {
    *goal = (Goal){.thing_kind = NO_ENTITY,
                   .place_kind = NO_ENTITY,
                   .lamp_kind = NO_ENTITY,
                   .tool_kind = NO_ENTITY,
                   .to_treat = -1};
    find_words(goal, world);
    if (world->goal.clauses.n != 1) return false;
    const Literals *literals = &world->goal.clauses.items[0];
    const Literal *held = find_next(literals, NULL, goal->is.holds);
    const Literal *lit = find_next(literals, NULL, predicate(world, "istoggled", 1));
    if (held && lit) {
        goal->thing_kind = kind_of(literals, goal->is.object_type, held->terms[1]);
        goal->lamp_kind = kind_of(literals, goal->is.object_type, lit->terms[0]);
        goal->n_things = 1;
    } else {
        read_placing(goal, world, literals);
    }
    return goal->thing_kind != NO_ENTITY &&
           (goal->place_kind != NO_ENTITY || goal->lamp_kind != NO_ENTITY);
}
