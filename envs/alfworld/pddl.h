/* pddl.h: reads PDDL's nested lists, in lower case and without comments, and compiles its
 * conditions and actions once a world has its entities and facts. Anything but this is refused:
 *
 *     domain       flat types, predicates of up to 3 arguments, action costs
 *     conditions   and, or, exists, =, not of an atom
 *     effects      atoms, not, when (not nested) */
#ifndef ENVS_ALFWORLD_PDDL_H
#define ENVS_ALFWORLD_PDDL_H
#include "engine/base/text.h"
#include "envs/alfworld/world.h"

enum { SEXPR_MAX_DEPTH = 64, SEXPR_MAX_NODES = 1 << 19 };

typedef struct Sexpr Sexpr;
struct Sexpr {
    const char *word;          /* NULL for a list */
    const Sexpr *first, *next; /* a list's first item, and the item after this one */
    int line;
};

/* Reads the one list that `source` holds. The caller frees *out, which is the whole tree. */
bool sexpr_read(Sexpr **out, const char *source, Error *err);

/* The word that a list starts with, or "". Accepts NULL, as does sexpr_is. */
const char *sexpr_head(const Sexpr *list);
bool sexpr_is(const Sexpr *node, const char *word);
size_t sexpr_length(const Sexpr *list);

/* As error_set, with the node's line in front. */
#define sexpr_error(err, node, ...)                                                                \
    (error_write(err, __VA_ARGS__), error_wrap(err, "line %d", (node)->line))

typedef struct {
    const Sexpr *node;
    const char *type;
} TypedWord;
typedef VEC(TypedWord) TypedWords;

/* Reads "a b - type c ..." from `first` to the end of its list. */
bool formula_read_typed(TypedWords *out, const Sexpr *first, Error *err);

/* Each reads into zeros, and leaves what it made for world_free even if it fails. */
bool formula_read_goal(Condition *goal, const World *world, const Sexpr *node, Error *err);
bool formula_read_action(PddlAction *action, const World *world, const Sexpr *first_key,
                         Error *err);

#endif
