/* train_pass.h: the forward and backward pass of one micro-batch, which is a token tree. */
#ifndef LEARN_TRAIN_PASS_H
#define LEARN_TRAIN_PASS_H
#include "engine/learn/sequence_ratio.h"

typedef struct {
    int max_tokens; /* nodes, and targets, of a tree */
    int n_vocab;    /* ids from here up count in no softmax */
    int rank;       /* of the adapters, or 0 */
    int n_kept;     /* as for pass_create; 0 if no gradient is wanted */
} TrainPassSizes;

typedef struct {
    Objective objective; /* with no KL weight, the reference is not run */
    RatioLevel ratio_level;
    Model reference;
    Gradient gradient;
} Loss;

typedef struct TrainPass TrainPass;

PassSizes train_pass_sizes(const TrainPassSizes *sizes);

/* Keeps nothing in `arena` from one call to the next. */
TrainPass *train_pass_create(Arena *arena, const Decoder *decoder, const TrainPassSizes *sizes);
/* Accepts NULL. */
void train_pass_destroy(TrainPass *train_pass);

/* Fails if an example's teachers alone list more tokens than a tree holds. */
bool train_pass_check_teachers(const TrainPass *train_pass, const Examples *examples, Error *err);
/* tree_build, with this pass's capacity. */
size_t train_pass_build_tree(const TrainPass *train_pass, Tree *tree, const Example *examples,
                             size_t n_examples);

/* A tree that the device has been given. */
typedef struct {
    const TokenScore *scores; /* one for each of its targets, once it is collected */
    Ticket ticket;
} PendingScores;

/* Waits for the device only to form ratios of sequences, and keeps nothing of `tree`. One more tree
 * may be started before this is collected, and its scores last until a third. `loss` may be NULL.
 */
PendingScores train_pass_start(TrainPass *train_pass, const Tree *tree, Model model,
                               float temperature, const Loss *loss);
/* Waits, and returns the scores, or NULL on failure. */
const TokenScore *train_pass_collect(const TrainPass *train_pass, PendingScores pending,
                                     Error *err);

#endif
