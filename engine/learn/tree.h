/* tree.h: merges sequences into a token tree, in which each shared prefix is computed once and the
 * gradients are those of the separate sequences. */
#ifndef LEARN_TREE_H
#define LEARN_TREE_H
#include "engine/model/head.h"
#include "engine/trajectory/trajectory.h"

/* A prompt, not empty, and the tokens to train on after it; both borrowed. */
typedef struct {
    const Ids *prompt;
    const Response *response;
    LossKind loss; /* distillation needs the response's teacher */
    float weight;  /* of each of its tokens' losses */
    bool masked;   /* it counts as a response, but its tokens count nowhere */

    /* For the policy gradient: */
    float advantage;
    float min_logprob;         /* a token less likely than this has no policy term */
    bool off_policy;           /* it was sampled under another prompt */
    bool unit_ratio;           /* its importance ratio is taken as 1 */
    const Ids *sampled_prompt; /* as in ModelCall */

    /* Set by staleness_correct. The arrays have a value for each token, or are NULL. */
    bool is_stale;
    const float *anchors, *stale_weights;

    size_t order, n_targets; /* set by examples_sort */
} Example;

typedef VEC(Example) Examples;

/* Of weight 1, with no advantage and no token masked. */
Example example_make(const Ids *prompt, const Response *response, LossKind loss);

/* The tokens that count in the loss: all that were not forced. */
size_t example_count_targets(const Example *example);
/* The tokens that its targets' teachers list; 0 unless it is distilled. */
size_t example_count_listed(const Example *example);
/* Puts examples with common prefixes next to each other, and removes those with no targets. */
void examples_sort(Examples *examples);

typedef struct {
    size_t shared, own;
} NodeCounts;

/* The nodes that the i-th of these sorted examples shares with those before it, and adds. */
NodeCounts examples_count_at(const Examples *examples, size_t i);
/* Of one tree that holds them all. */
size_t examples_count_nodes(const Examples *examples);

typedef struct {
    const Example *example;
    size_t index; /* in its response */
} TargetSource;

/* All zeros is empty. A node may carry several targets. */
typedef struct {
    Forest forest;
    LogitRows rows; /* a request for each target; its owner indexes `sources` */
    VEC(TargetSource) sources;
    VEC(TokenTarget) targets;    /* in the order of the requests */
    VEC(TeacherChoice) teachers; /* of the distilled ones */
} Tree;

typedef struct {
    size_t max_tokens; /* nodes, and targets */
    size_t max_listed; /* choices of teachers */
    size_t max_leaves;
} TreeLimits;

/* Rebuilds `tree` from as many sorted examples as fit, and returns their number. Each example must
 * fit alone. */
size_t tree_build(Tree *tree, const Example *examples, size_t n_examples, TreeLimits limits);
void tree_free(Tree *tree);

/* Where target `i` came from. */
TargetSource tree_target_source(const Tree *tree, size_t i);

#endif
