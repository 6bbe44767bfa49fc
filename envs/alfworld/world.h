/* world.h: a game's PDDL domain and problem, compiled. It does not change during play. */
#ifndef ALFWORLD_WORLD_H
#define ALFWORLD_WORLD_H
#include "envs/alfworld/facts.h"
#include "envs/alfworld/names.h"

enum {
    MAX_TYPES = 256,
    MAX_PREDICATES = 1024,
    MAX_ACTIONS = 256,
    MAX_ENTITIES = 16384,
    MAX_NAME_BYTES = 256,
    MAX_VARIABLES = 16, /* of an action or a goal */
    MAX_LITERALS = 32,  /* of a clause or of an action's effects */
    MAX_CLAUSES = 32
};

enum { TYPE_OBJECT = 0 }; /* to the planner, every entity is one */

/* Predicates beyond the domain's. TextWorld notes a deleted fact P as not_P: DELETED + P. */
enum { DELETED = MAX_PREDICATES, IS_SAME = 2 * MAX_PREDICATES, IS_OF_ITS_TYPE, IS_NEVER };

typedef struct {
    bool is_variable;
    uint16_t index; /* of the variable, or an entity; MAX_ENTITIES if the problem lacks it */
} Term;

typedef struct {
    uint16_t predicate;
    uint8_t n_terms;
    bool is_negated;
    Term terms[MAX_ARITY];
} Literal;

typedef struct {
    int n;
    Literal items[MAX_LITERALS];
} Literals;

/* Holds if some values of the variables satisfy all the literals of some clause. The literals are
 * in the order in which to try them: only a positive atom or IS_OF_ITS_TYPE binds a variable. */
typedef struct {
    VEC(Literals) clauses;
    int n_variables;
    int types[MAX_VARIABLES]; /* -1 for a type that was never declared, and so has no entities */
} Condition;

typedef struct {
    Condition condition;
    Literals effects;
} When;

typedef struct {
    Names parameters; /* without the "?"; the first variables of each of its conditions */
    Condition precondition;
    Literals effects;
    VEC(When) whens;
} Action;

typedef struct {
    int type;
    char *name; /* as the player sees it; NULL if no fact mentions the entity at the start */
} Entity;

typedef struct {
    Names types, predicates, entity_ids, action_names;
    uint8_t arities[MAX_PREDICATES];
    VEC(Entity) entities;
    VEC(Action) actions;
    Facts start;
    Condition goal;
} World;

/* Reads into a zeroed world, which is to be freed even if this fails. */
bool world_read(World *world, const char *domain, const char *problem, Error *err);
void world_free(World *world);

#endif
