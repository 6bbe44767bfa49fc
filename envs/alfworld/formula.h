/* formula.h: compiles PDDL's conditions and actions, once a world has its entities and facts. */
#ifndef ALFWORLD_FORMULA_H
#define ALFWORLD_FORMULA_H
#include "envs/alfworld/sexpr.h"
#include "envs/alfworld/world.h"

typedef struct {
    const Sexpr *node;
    const char *type;
} TypedWord;
typedef VEC(TypedWord) TypedWords;

/* Reads "a b - type c ..." from `first` to the end of its list. */
bool formula_read_typed(TypedWords *out, const Sexpr *first, Error *err);

/* Each reads into zeros, and leaves what it made for world_free even if it fails. */
bool formula_read_goal(Condition *goal, const World *world, const Sexpr *node, Error *err);
bool formula_read_action(Action *action, const World *world, const Sexpr *first_key, Error *err);

#endif
