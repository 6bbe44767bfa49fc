/* facts.h: a game's state, as a sorted set of ground atoms. */
#ifndef ALFWORLD_FACTS_H
#define ALFWORLD_FACTS_H
#include <stdbool.h>

#include "engine/base/alloc.h"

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
static inline Fact fact_with(Fact fact, int place, EntityId entity) {
    return fact | (Fact)entity << (32 - 16 * place);
}
static inline EntityId fact_argument(Fact fact, int place) {
    return (EntityId)(fact >> (32 - 16 * place));
}

/* Makes a set of facts that were pushed in any order. */
void facts_sort(Facts *facts);
void facts_copy(Facts *to, const Facts *from);
bool facts_equal(const Facts *a, const Facts *b);

bool facts_have(const Facts *facts, Fact fact);
void facts_set(Facts *facts, Fact fact, bool is_true);
/* Those that share the predicate and the first `n_arguments` of `prefix`, whose others are 0. */
FactRange facts_starting(const Facts *facts, Fact prefix, int n_arguments);

#endif
