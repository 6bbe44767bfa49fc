/* matcher.h: finds the values of variables that satisfy a condition, by backtracking. */
#ifndef ALFWORLD_MATCHER_H
#define ALFWORLD_MATCHER_H
#include "envs/alfworld/world.h"

typedef struct {
    EntityId values[MAX_VARIABLES]; /* NO_ENTITY where unbound */
} Binding;

/* Returns whether to go on. */
typedef bool MatchVisitor(void *user, const Literals *clause, const Binding *binding);

typedef struct {
    const World *world;
    const Facts *facts;
    long *work_left; /* counts down; once it is negative, searches stop and mean nothing */
} Matcher;

/* Orders a clause so that searching it is cheap, in states that resemble `facts`. */
void matcher_plan(Literals *clause, const Facts *facts, int n_given);

Binding matcher_unbound(void);
Fact matcher_ground(const Literal *literal, const Binding *binding);

/* Visits every match that extends `given`. Returns whether it came to the end. */
bool matcher_each(const Matcher *matcher, const Condition *condition, Binding given,
                  MatchVisitor *visit, void *user);
bool matcher_holds(const Matcher *matcher, const Condition *condition, Binding given);

#endif
