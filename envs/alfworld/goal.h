/* goal.h: a game's goal as one of ALFWorld's six kinds of task, in the words of its domain. */
#ifndef ENVS_ALFWORLD_GOAL_H
#define ENVS_ALFWORLD_GOAL_H
#include "envs/alfworld/world.h"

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

/* Returns whether the goal is of a known kind. */
bool goal_read(Goal *goal, const World *world);

#endif
