/* matcher.h: finds the values of variables that satisfy a condition, by backtracking. */
#ifndef ALFWORLD_MATCHER_H
#define ALFWORLD_MATCHER_H
#include "envs/alfworld/world.h"

typedef struct {
    EntityId values[MAX_VARIABLES]; /* NO_ENTITY where unbound */
} Assignment;

/* Returns whether to go on. */
typedef bool MatchVisitor(void *user, const Literals *clause, const Assignment *binding);

typedef struct {
    const World *world;
    const Facts *facts;
    long *work_left; /* counts down; once it is negative, searches stop and mean nothing */
} Matcher;

/* Orders a clause so that searching it is cheap, in states that resemble `facts`. */
void matcher_plan(Literals *clause, const Facts *facts, int n_given);

Assignment matcher_unbound(void);
Fact matcher_ground(const Literal *literal, const Assignment *binding);

/* Visits every match that extends `given`. Returns whether it came to the end. */
bool matcher_each(const Matcher *matcher, const Condition *condition, Assignment given,
                  MatchVisitor *visit, void *user);
bool matcher_holds(const Matcher *matcher, const Condition *condition, Assignment given);

#endif
