#include "envs/alfworld/expert.h"

#include <limits.h>

#include "engine/base/text.h"
#include "envs/alfworld/world.h"

/* The goal, as one of ALFWorld's six kinds of task */

typedef struct {
    int at_location, receptacle_at, in_receptacle, holds, openable, opened, pickupable;
    int object_type, receptacle_type, can_contain;
} Predicates;

typedef struct {
    int go, open, examine, take, put, use;
} Verbs;

/* Kinds are entities, such as mugtype. What a task lacks is NO_ENTITY, and what a game lacks is
 * IS_NEVER for a predicate and -1 for an action. */
typedef struct {
    Predicates is;
    Verbs to;
    EntityId thing_kind;
    int n_things;
    EntityId place_kind; /* to put them in one of, or... */
    EntityId lamp_kind;  /* ...to hold one under */
    EntityId tool_kind;  /* of the appliance that cleans, heats or cools them first */
    int is_treatable, is_treated, to_treat;
} Goal;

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
static EntityId kind_of(const Literals *literals, int has_kind, PddlTerm variable) {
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

/* Returns whether the goal is of a known kind. */
static bool goal_read(Goal *goal, const World *world) {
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

/* Where to look first. This comes from common sense and from where things lie in training games,
 * never from those for evaluation. */

/* Large surfaces, then small ones, and last what comes in numbers and must be opened. */
static const char USUAL[] =
    "countertop diningtable coffeetable desk dresser sidetable bed sofa toilet tvstand armchair "
    "cart ottoman sinkbasin bathtubbasin garbagecan fridge microwave shelf coffeemachine "
    "stoveburner safe drawer cabinet";

static const struct {
    const char *things, *places;
} LOCATION_PRIORS[] = {
    {"apple egg lettuce potato tomato", "countertop diningtable fridge"},
    {"bowl cup plate", "countertop diningtable desk coffeetable sinkbasin fridge shelf microwave"},
    {"mug", "coffeemachine countertop diningtable desk sinkbasin fridge"},
    {"kettle pan pot", "stoveburner"},
    {"dishsponge peppershaker saltshaker", "countertop diningtable toilet sinkbasin shelf cabinet"},
    {"soapbottle spraybottle candle", "countertop diningtable toilet garbagecan shelf cabinet"},
    {"cloth", "countertop bathtubbasin sinkbasin toilet shelf cabinet"},
    {"handtowel towel", "handtowelholder towelholder"},
    {"toiletpaper", "toiletpaperhanger toilet countertop garbagecan shelf cabinet"},
    {"book cellphone laptop pillow teddybear", "bed sofa"},
    {"newspaper remotecontrol", "sofa coffeetable"},
    {"statue vase", "coffeetable countertop diningtable shelf"},
    {"desklamp", "desk sidetable dresser shelf"},
};

/* The offset in a list of the word that an id is the kind of, or -1. */
static int find_word(const char *list, const char *id) {
    for (const char *word = list; *word; word += *word == ' ') {
        size_t n_bytes = strcspn(word, " ");
        if (strncmp(id, word, n_bytes) == 0 && text_equal(id + n_bytes, "type"))
            return (int)(word - list);
        word += n_bytes;
    }
    return -1;
}

/* Lower is sooner. Both are ids of kinds, such as "mugtype" and "cabinettype". */
static int location_priors_rank(const char *thing, const char *place) {
    const int span = sizeof USUAL; /* no list is longer */
    for (size_t i = 0; i < COUNT_OF(LOCATION_PRIORS); i++) {
        int offset = find_word(LOCATION_PRIORS[i].places, place);
        if (offset >= 0 && find_word(LOCATION_PRIORS[i].things, thing) >= 0) return offset;
    }
    int offset = find_word(USUAL, place);
    return span + (offset < 0 ? span : offset);
}

/* The policy */

/* The most turns that each takes. */
enum { TURNS_TO_SEARCH = 2, TURNS_TO_FETCH = 3, TURNS_TO_TREAT = 2, TURNS_TO_DELIVER = 3 };

enum { UNLIKELY = 1 << 16 }; /* above every rank of a location prior */

/* About each entity. A place is seen once its contents are. */
typedef struct {
    bool is_seen, was_treated;
} Beliefs;

struct Expert {
    const GameState *play;
    Goal goal;
    Beliefs *beliefs;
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
    const PddlAction *action = &expert->play->game->world.actions.items[move->action];
    int index = names_find(&action->parameters, parameter);
    return index < 0 ? NO_ENTITY : move->arguments.values[index];
}

/* The admissible command of an action, or NULL. NO_ENTITY stands for any. */
static const char *command(const Expert *expert, int action, EntityId thing, EntityId place) {
    const GameState *play = expert->play;
    for (size_t i = 0; i < play->moves.n; i++) {
        const Move *move = &play->moves.items[i].move;
        if (move->action == action &&
            (thing == NO_ENTITY || argument(expert, move, "o") == thing) &&
            (place == NO_ENTITY || argument(expert, move, "r") == place))
            return play->texts.items + play->moves.items[i].offset;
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
} Cheapest;
#define NO_OFFER ((Cheapest){NO_ENTITY, NO_ENTITY, INT_MAX})

static void offer(Cheapest *choice, EntityId thing, EntityId place, int cost) {
    if (cost <= choice->cost) *choice = (Cheapest){thing, place, cost};
}

/* An agent cannot tell that a thing started out cool, and cools it anyway. */
static bool is_ready(const Expert *expert, EntityId thing) {
    return expert->goal.tool_kind == NO_ENTITY ||
           (expert->beliefs[thing].was_treated && is(expert, expert->goal.is_treated, thing));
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
                    expert->beliefs[thing].is_seen && is_delivered(expert, thing, target);
    }
    return n_things;
}

/* The nearest place of a kind, or with `is_target` first one where part of the goal is done. */
static EntityId choose_place(const Expert *expert, EntityId kind, bool is_target) {
    FactRange places = all_of(expert, expert->goal.is.receptacle_type);
    Cheapest choice = NO_OFFER;
    FOR_FACTS(fact, places) {
        EntityId place = fact_argument(*fact, 0);
        if (fact_argument(*fact, 1) != kind) continue;
        int n_done = is_target ? count_delivered(expert, place) : 0;
        offer(&choice, NO_ENTITY, place, n_done ? -n_done : !is_near(expert, place));
    }
    return choice.place;
}

static Cheapest choose_thing(const Expert *expert, EntityId kind, EntityId target,
                             bool must_be_seen) {
    FactRange contents = all_of(expert, expert->goal.is.in_receptacle);
    Cheapest choice = NO_OFFER;
    FOR_FACTS(fact, contents) {
        EntityId thing = fact_argument(*fact, 0), place = fact_argument(*fact, 1);
        if (!is_wanted(expert, thing, kind, target) ||
            (must_be_seen && !expert->beliefs[thing].is_seen))
            continue;
        /* A thing can be in several places, of which the agent may have seen one. */
        int cost = turns_to_reach(expert, place) + (expert->beliefs[place].is_seen ? 0 : 3);
        offer(&choice, thing, place, cost);
    }
    return choice;
}

static EntityId likeliest_unseen_place(const Expert *expert, EntityId kind) {
    char *const *ids = expert->play->game->world.entity_ids.list.items;
    FactRange places = all_of(expert, expert->goal.is.receptacle_type);
    Cheapest choice = NO_OFFER;
    FOR_FACTS(fact, places) {
        EntityId place = fact_argument(*fact, 0), place_kind = fact_argument(*fact, 1);
        if (expert->beliefs[place].is_seen) continue;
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
    Cheapest known = choose_thing(expert, kind, target, true);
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
    Cheapest choice = NO_OFFER;
    FOR_FACTS(fact, places) {
        EntityId place = fact_argument(*fact, 0);
        if (are(expert, goal->is.can_contain, fact_argument(*fact, 1), kind))
            offer(&choice, thing, place, turns_to_reach(expert, place));
    }
    return do_at(expert, goal->to.put, thing, choice.place);
}

const char *expert_act(const Expert *expert) {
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

void expert_observe(Expert *expert) {
    const Goal *goal = &expert->goal;
    const Move *move = &expert->play->last_move;
    expert->turns_left--;
    if (move->action < 0) return;
    EntityId thing = argument(expert, move, "o"), place = argument(expert, move, "r");
    if (thing != NO_ENTITY) {
        expert->beliefs[thing].is_seen = true;
        expert->beliefs[thing].was_treated |= move->action == goal->to_treat;
    }
    bool shows_place = move->action == goal->to.go || move->action == goal->to.open ||
                       move->action == goal->to.examine;
    if (!shows_place || place == NO_ENTITY || is_closed(expert, place)) return;
    expert->beliefs[place].is_seen = true;
    FactRange contents = all_of(expert, goal->is.in_receptacle);
    FOR_FACTS(fact, contents) {
        expert->beliefs[fact_argument(*fact, 0)].is_seen |= fact_argument(*fact, 1) == place;
    }
}

Expert *expert_create(const GameState *play, int max_turns) {
    Goal goal;
    if (!goal_read(&goal, &play->game->world)) return NULL;
    Expert *expert = NEW(Expert);
    *expert = (Expert){play, goal, NEW_ARRAY(Beliefs, play->game->world.entities.n), max_turns};
    return expert;
}

void expert_destroy(Expert *expert) {
    if (expert) free(expert->beliefs);
    free(expert);
}
