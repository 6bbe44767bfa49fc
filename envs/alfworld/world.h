/* world.h: a game's PDDL domain and problem, compiled, and its state as a sorted set of ground
 * atoms. A world does not change during play. */
#ifndef ENVS_ALFWORLD_WORLD_H
#define ENVS_ALFWORLD_WORLD_H
#include <stdbool.h>

#include "engine/base/alloc.h"
#include "engine/base/string_map.h"

/* All zeros is empty. */
typedef struct {
    Strings list;
    StringMap numbers;
} NameTable;

/* The name's number, or -1. */
int names_find(const NameTable *names, const char *name);
/* The name's number, which is the next one if it is new. */
int names_add(NameTable *names, const char *name);
void names_free(NameTable *names);

enum { MAX_ARITY = 3, NO_ENTITY = 0xffff };

/* Entities are numbered in the order of their ids, so facts sort as TextWorld lists them. */
typedef uint16_t EntityId;

/* 16 bits each of predicate and arguments, from the top. Arguments that it lacks are 0. */
typedef uint64_t Fact;
typedef VEC(Fact) Facts;

typedef struct {
    const Fact *begin, *end;
} FactRange;

static inline Fact fact_of(int predicate) { return (Fact)predicate << 48; }
static inline int fact_predicate(Fact fact) { return (int)(fact >> 48); }
static inline Fact fact_with(Fact fact, int place, EntityId entity) {
    return fact | (Fact)entity << (32 - 16 * place);
}
static inline EntityId fact_argument(Fact fact, int place) {
    return (EntityId)(fact >> (32 - 16 * place));
}

void facts_copy(Facts *to, const Facts *from);
bool facts_equal(const Facts *a, const Facts *b);

bool facts_have(const Facts *facts, Fact fact);
void facts_set(Facts *facts, Fact fact, bool is_true);
/* Those that share the predicate and the first `n_arguments` of `prefix`, whose others are 0. */
FactRange facts_starting(const Facts *facts, Fact prefix, int n_arguments);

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
} PddlTerm;

typedef struct {
    uint16_t predicate;
    uint8_t n_terms;
    bool is_negated;
    PddlTerm terms[MAX_ARITY];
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
    NameTable parameters; /* without the "?"; the first variables of each of its conditions */
    Condition precondition;
    Literals effects;
    VEC(When) whens;
} PddlAction;

typedef struct {
    int type;
    char *name; /* as the agent sees it; NULL if no fact mentions the entity at the start */
} Entity;

typedef struct {
    NameTable types, predicates, entity_ids, action_names;
    uint8_t arities[MAX_PREDICATES];
    VEC(Entity) entities;
    VEC(PddlAction) actions;
    Facts start;
    Condition goal;
} World;

/* Reads into a zeroed world, which is to be freed even if this fails. */
bool world_read(World *world, const char *domain, const char *problem, Error *err);
void world_free(World *world);

#endif
