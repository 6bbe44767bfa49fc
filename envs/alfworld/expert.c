#include "envs/alfworld/expert.h"

#include <limits.h>

#include "envs/alfworld/goal.h"
#include "envs/alfworld/location_priors.h"

/* The most turns that each takes. */
enum { TURNS_TO_SEARCH = 2, TURNS_TO_FETCH = 3, TURNS_TO_TREAT = 2, TURNS_TO_DELIVER = 3 };

enum { UNLIKELY = 1 << 16 }; /* above every rank of a haunt */

/* Of each entity. A place is seen once its contents are. */
typedef struct {
    bool is_seen, was_treated;
} Beliefs;

struct Expert {
    const Playthrough *play;
    Goal goal;
    Beliefs *memory;
    int turns_left;
};

#define FOR_FACTS(fact, range)                                                                     \
    for (const Fact *(fact) = (range).begin; (fact) < (range).end; (fact)++)

static FactRange all_of(const Expert *expert, int predicate) {
    return facts_starting(&expert->play->facts, fact_of(predicate), 0);
}

static FactRange all_about(const Expert *expert, int predicate, EntityId a) {
    return facts_starting(&expert->play->facts, fact_with(fact_of(predicate), 0, a), 1);
}

static bool is(const Expert *expert, int predicate, EntityId a) {
    return facts_have(&expert->play->facts, fact_with(fact_of(predicate), 0, a));
}

static bool are(const Expert *expert, int predicate, EntityId a, EntityId b) {
    return facts_have(&expert->play->facts, fact_with(fact_with(fact_of(predicate), 0, a), 1, b));
}

/* The second argument of the first fact. */
static EntityId value_in(FactRange range) {
    return range.begin < range.end ? fact_argument(*range.begin, 1) : NO_ENTITY;
}

static EntityId held(const Expert *expert) {
    return value_in(all_of(expert, expert->goal.is.holds));
}

static bool is_near(const Expert *expert, EntityId place) {
    EntityId location = value_in(all_of(expert, expert->goal.is.at_location));
    return are(expert, expert->goal.is.receptacle_at, place, location);
}

static bool is_closed(const Expert *expert, EntityId place) {
    return is(expert, expert->goal.is.openable, place) &&
           !is(expert, expert->goal.is.opened, place);
}

static int turns_to_reach(const Expert *expert, EntityId place) {
    return !is_near(expert, place) + is_closed(expert, place);
}

/* The domain calls an action's object ?o and its receptacle ?r. */
static EntityId argument(const Expert *expert, const Move *move, const char *parameter) {
    const Action *action = &expert->play->game->world.actions.items[move->action];
    int index = names_find(&action->parameters, parameter);
    return index < 0 ? NO_ENTITY : move->arguments.values[index];
}

/* The admissible command of an action, or NULL. NO_ENTITY stands for any. */
static const char *command(const Expert *expert, int action, EntityId thing, EntityId place) {
    const Playthrough *play = expert->play;
    for (size_t i = 0; i < play->options.n; i++) {
        const Move *move = &play->options.items[i].move;
        if (move->action == action &&
            (thing == NO_ENTITY || argument(expert, move, "o") == thing) &&
            (place == NO_ENTITY || argument(expert, move, "r") == place))
            return play->texts.items + play->options.items[i].offset;
    }
    return NULL;
}

/* Goes to a place and opens it, and then does the action. */
static const char *do_at(const Expert *expert, int action, EntityId thing, EntityId place) {
    const Verbs *to = &expert->goal.to;
    if (place == NO_ENTITY) return NULL;
    if (!is_near(expert, place)) return command(expert, to->go, NO_ENTITY, place);
    if (is_closed(expert, place)) return command(expert, to->open, NO_ENTITY, place);
    return command(expert, action, thing, place);
}

/* Keeps the cheapest offer. Ties go to the later, which has the lower number in its name. */
typedef struct {
    EntityId thing, place;
    int cost;
} Choice;
#define NO_CHOICE ((Choice){NO_ENTITY, NO_ENTITY, INT_MAX})

static void offer(Choice *choice, EntityId thing, EntityId place, int cost) {
    if (cost <= choice->cost) *choice = (Choice){thing, place, cost};
}

/* A player cannot tell that a thing started out cool, and cools it anyway. */
static bool is_ready(const Expert *expert, EntityId thing) {
    return expert->goal.tool_kind == NO_ENTITY ||
           (expert->memory[thing].was_treated && is(expert, expert->goal.is_treated, thing));
}

static bool is_delivered(const Expert *expert, EntityId thing, EntityId target) {
    return is_ready(expert, thing) && are(expert, expert->goal.is.in_receptacle, thing, target);
}

static bool is_wanted(const Expert *expert, EntityId thing, EntityId kind, EntityId target) {
    const Goal *goal = &expert->goal;
    if (!are(expert, goal->is.object_type, thing, kind)) return false;
    if (kind == goal->lamp_kind) return true;
    return is(expert, goal->is.pickupable, thing) && !is_delivered(expert, thing, target) &&
           (goal->tool_kind == NO_ENTITY || is(expert, goal->is_treatable, thing));
}

static int count_delivered(const Expert *expert, EntityId target) {
    FactRange kinds = all_of(expert, expert->goal.is.object_type);
    int n_things = 0;
    FOR_FACTS(fact, kinds) {
        EntityId thing = fact_argument(*fact, 0);
        n_things += fact_argument(*fact, 1) == expert->goal.thing_kind &&
                    expert->memory[thing].is_seen && is_delivered(expert, thing, target);
    }
    return n_things;
}

/* The nearest place of a kind, or with `is_target` first one where part of the errand is done. */
static EntityId choose_place(const Expert *expert, EntityId kind, bool is_target) {
    FactRange places = all_of(expert, expert->goal.is.receptacle_type);
    Choice choice = NO_CHOICE;
    FOR_FACTS(fact, places) {
        EntityId place = fact_argument(*fact, 0);
        if (fact_argument(*fact, 1) != kind) continue;
        int n_done = is_target ? count_delivered(expert, place) : 0;
        offer(&choice, NO_ENTITY, place, n_done ? -n_done : !is_near(expert, place));
    }
    return choice.place;
}

static Choice choose_thing(const Expert *expert, EntityId kind, EntityId target,
                           bool must_be_seen) {
    FactRange contents = all_of(expert, expert->goal.is.in_receptacle);
    Choice choice = NO_CHOICE;
    FOR_FACTS(fact, contents) {
        EntityId thing = fact_argument(*fact, 0), place = fact_argument(*fact, 1);
        if (!is_wanted(expert, thing, kind, target) ||
            (must_be_seen && !expert->memory[thing].is_seen))
            continue;
        /* A thing can be in several places, of which the player may have seen one. */
        int cost = turns_to_reach(expert, place) + (expert->memory[place].is_seen ? 0 : 3);
        offer(&choice, thing, place, cost);
    }
    return choice;
}

static EntityId likeliest_unseen_place(const Expert *expert, EntityId kind) {
    char *const *ids = expert->play->game->world.entity_ids.list.items;
    FactRange places = all_of(expert, expert->goal.is.receptacle_type);
    Choice choice = NO_CHOICE;
    FOR_FACTS(fact, places) {
        EntityId place = fact_argument(*fact, 0), place_kind = fact_argument(*fact, 1);
        if (expert->memory[place].is_seen) continue;
        bool fits = kind == expert->goal.lamp_kind ||
                    are(expert, expert->goal.is.can_contain, place_kind, kind);
        int rank = location_priors_rank(ids[kind], ids[place_kind]) + (fits ? 0 : UNLIKELY);
        offer(&choice, NO_ENTITY, place, 2 * rank + !is_near(expert, place));
    }
    return choice.place;
}

static bool has_time_to_search(const Expert *expert, EntityId kind, EntityId target) {
    const Goal *goal = &expert->goal;
    int each = TURNS_TO_FETCH + (kind == goal->lamp_kind ? 0 : TURNS_TO_DELIVER) +
               (goal->tool_kind == NO_ENTITY ? 0 : TURNS_TO_TREAT);
    int n_things = goal->n_things - count_delivered(expert, target);
    return expert->turns_left >= TURNS_TO_SEARCH + n_things * each;
}

/* Finds a thing of a kind, and does the action to it. */
static const char *seek(const Expert *expert, int action, EntityId kind, EntityId target) {
    Choice known = choose_thing(expert, kind, target, true);
    if (known.thing != NO_ENTITY) return do_at(expert, action, known.thing, known.place);
    EntityId place = has_time_to_search(expert, kind, target)
                         ? likeliest_unseen_place(expert, kind)
                         : choose_thing(expert, kind, target, false).place;
    return do_at(expert, expert->goal.to.examine, NO_ENTITY, place);
}

static const char *put_aside(const Expert *expert, EntityId thing) {
    const Goal *goal = &expert->goal;
    EntityId kind = value_in(all_about(expert, goal->is.object_type, thing));
    FactRange places = all_of(expert, goal->is.receptacle_type);
    Choice choice = NO_CHOICE;
    FOR_FACTS(fact, places) {
        EntityId place = fact_argument(*fact, 0);
        if (are(expert, goal->is.can_contain, fact_argument(*fact, 1), kind))
            offer(&choice, thing, place, turns_to_reach(expert, place));
    }
    return do_at(expert, goal->to.put, thing, choice.place);
}

const char *expert_advise(const Expert *expert) {
    const Goal *goal = &expert->goal;
    EntityId thing = held(expert), target = choose_place(expert, goal->place_kind, true);
    if (thing == NO_ENTITY) return seek(expert, goal->to.take, goal->thing_kind, target);
    if (!is_wanted(expert, thing, goal->thing_kind, target)) return put_aside(expert, thing);
    if (goal->lamp_kind != NO_ENTITY) return seek(expert, goal->to.use, goal->lamp_kind, target);
    if (is_ready(expert, thing)) return do_at(expert, goal->to.put, thing, target);
    /* An appliance works while it is closed. */
    EntityId tool = choose_place(expert, goal->tool_kind, false);
    const char *treat = command(expert, goal->to_treat, thing, NO_ENTITY);
    return treat ? treat : do_at(expert, goal->to_treat, thing, tool);
}

void expert_watch(Expert *expert) {
    const Goal *goal = &expert->goal;
    const Move *move = &expert->play->last_move;
    expert->turns_left--;
    if (move->action < 0) return;
    EntityId thing = argument(expert, move, "o"), place = argument(expert, move, "r");
    if (thing != NO_ENTITY) {
        expert->memory[thing].is_seen = true;
        expert->memory[thing].was_treated |= move->action == goal->to_treat;
    }
    bool shows_place = move->action == goal->to.go || move->action == goal->to.open ||
                       move->action == goal->to.examine;
    if (!shows_place || place == NO_ENTITY || is_closed(expert, place)) return;
    expert->memory[place].is_seen = true;
    FactRange contents = all_of(expert, goal->is.in_receptacle);
    FOR_FACTS(fact, contents) {
        expert->memory[fact_argument(*fact, 0)].is_seen |= fact_argument(*fact, 1) == place;
    }
}

Expert *expert_create(const Playthrough *play, int max_turns) {
    Goal goal;
    if (!goal_read(&goal, &play->game->world)) return NULL;
    Expert *expert = NEW(Expert);
    *expert = (Expert){play, goal, NEW_ARRAY(Beliefs, play->game->world.entities.n), max_turns};
    return expert;
}

void expert_destroy(Expert *expert) {
    if (expert) free(expert->memory);
    free(expert);
}
