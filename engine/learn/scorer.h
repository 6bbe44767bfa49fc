/* scorer.h: puts a token tree through the model, for its targets' scores and the loss's gradient.
 */
#ifndef LEARN_SCORER_H
#define LEARN_SCORER_H
#include "engine/learn/tree.h"

typedef struct {
    int max_tokens; /* nodes, and targets, of a tree */
    int n_vocab;    /* ids from here up count in no softmax */
    int rank;       /* of the adapters, or 0 */
    int n_kept;     /* as for pass_create; 0 if no gradient is wanted */
} ScorerSizes;

typedef struct {
    Objective objective;      /* with no KL weight, the reference is not run */
    const Adapter *reference; /* NULL for the base model */
    Gradient gradient;
} Loss;

typedef struct Scorer Scorer;

/* Keeps nothing in `arena` from one call to the next. */
Scorer *scorer_create(Arena *arena, const Decoder *decoder, const ScorerSizes *sizes);
/* Accepts NULL. */
void scorer_destroy(Scorer *scorer);

/* tree_build, with this scorer's capacity. */
size_t scorer_build_tree(const Scorer *scorer, Tree *tree, const Example *examples,
                         size_t n_examples);

/* Returns a score for each of the tree's targets, valid until the next call, or NULL on failure.
 * Without a `loss`, `adapter` may be NULL. */
const TokenScore *scorer_run(Scorer *scorer, const Tree *tree, const Adapter *adapter,
                             float temperature, const Loss *loss, Error *err);

#endif
