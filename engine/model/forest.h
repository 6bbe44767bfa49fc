/* forest.h: the tokens of a pass, on the host, as trees in which a shared prefix appears once. */
#ifndef MODEL_FOREST_H
#define MODEL_FOREST_H
#include "engine/base/alloc.h"

/* Tokens in depth-first order: i attends to j when j <= i < ends[j]. All zeros is empty. */
typedef struct {
    Ids ids, positions, ends;
} Forest;

/* Adds a sequence that shares nothing. */
void forest_add_chain(Forest *forest, const int32_t *ids, size_t n_ids);
void forest_clear(Forest *forest);
void forest_free(Forest *forest);

#endif
