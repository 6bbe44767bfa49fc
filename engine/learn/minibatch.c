#include "engine/learn/minibatch.h"

#include <math.h>

#include "engine/base/rng.h"

static size_t count_calls(const TrajectoryGroup *group) {
    size_t n_calls = 0;
    for (size_t i = 0; i < group->trajectories.n + group->twins.n; i++) {
        const Trajectory *trajectory = trajectory_group_at(group, i);
        for (size_t c = 0; !trajectory->failed && c < trajectory->calls.n; c++)
            n_calls += !trajectory->calls.items[c].skipped;
    }
    return n_calls;
}

/* With a ratio of 1, nothing else would stop a token from being pushed down for ever. */
static const float LEAST_STEERED_LOGPROB = -7;

/* This is where RL chooses a call's loss and weight. */
static Example example_of_call(const ModelCall *call, const UpdateOptions *options,
                               float min_logprob) {
    LossKind loss = options->loss_type == LOSS_TYPE_CISPO ? LOSS_CISPO : LOSS_POLICY_GRADIENT;
    Example example = example_make(call->prompt, call->response, loss);
    example.masked = options->mask_truncated_completions && call->response->cut_off;
    if (call->distil_weight > 0) {
        example.loss = LOSS_DISTILLATION;
        example.weight = call->distil_weight;
    }
    example.advantage = call->advantage;
    bool is_discouraged = call->steered && call->advantage < 0;
    example.min_logprob = is_discouraged ? fmaxf(min_logprob, LEAST_STEERED_LOGPROB) : min_logprob;
    example.off_policy = call->off_policy;
    example.sampled_prompt = call->sampled_prompt;
    example.unit_ratio = call->steered;
    return example;
}

/* The group's examples, in the order of a token tree. Ties are in a seeded order. */
static Examples list_examples(const TrajectoryGroup *group, const UpdateOptions *options,
                              float min_logprob) {
    Examples examples = {0};
    size_t n = group->trajectories.n + group->twins.n;
    AUTO_FREE int32_t *order = NEW_ARRAY(int32_t, n);
    rng_permutation(&(Rng){.key = rng_derive_text(group->key, "order")}, order, n);
    for (size_t i = 0; i < n; i++) {
        const Trajectory *trajectory = trajectory_group_at(group, (size_t)order[i]);
        for (size_t c = 0; !trajectory->failed && c < trajectory->calls.n; c++)
            if (!trajectory->calls.items[c].skipped)
                VEC_PUSH(&examples,
                         example_of_call(&trajectory->calls.items[c], options, min_logprob));
    }
    examples_sort(&examples);
    return examples;
}

/* A run of one group's examples. */
typedef struct {
    double position; /* from 0 to 1, along the step */
    size_t group, n_turns;
    int rank;
    size_t first; /* among that rank's examples */
} GroupPiece;

typedef VEC(GroupPiece) GroupPieces;

/* A piece computes again the prefix that it shares with the one before. A group is cut wherever
 * that adds no more than one node in so many. */
enum { NODES_PER_REPEATED_NODE = 16 };

/* Appends a group's examples to `all`, and spreads its pieces evenly along the step, from `offset`
 * of their distance on. */
static void cut_group(GroupPieces *pieces, Examples *all, const Examples *examples,
                      GroupPiece piece, double offset) {
    size_t first = pieces->n, n_nodes = 0;
    for (size_t i = 0; i < examples->n; i++) {
        NodeCounts counts = examples_count_at(examples, i);
        if (i == 0 || n_nodes >= NODES_PER_REPEATED_NODE * counts.shared) {
            piece.first = all->n;
            VEC_PUSH(pieces, piece);
            n_nodes = 0;
        }
        n_nodes += counts.own;
        VEC_LAST(pieces).n_turns++;
        VEC_PUSH(all, examples->items[i]);
    }
    for (size_t k = first; k < pieces->n; k++)
        pieces->items[k].position = ((double)(k - first) + offset) / (double)(pieces->n - first);
}

static int compare_pieces(const void *left, const void *right) {
    const GroupPiece *a = left, *b = right;
    return a->position != b->position ? COMPARE(a->position, b->position)
                                      : COMPARE(a->group, b->group);
}

/* Lines up the pieces of all ranks, and cuts that line into equal mini-batches. */
static void split_pieces(Minibatches *minibatches, Cluster *cluster, const GroupPieces *own,
                         const Examples *examples) {
    AUTO_FREE GroupPieces line = {0};
    line.items = cluster_all_gather(cluster, own->items, own->n, sizeof(GroupPiece), &line.n);
    if (examples->n == 0) return;
    VEC_SORT(&line, compare_pieces);
    size_t n_turns = 0, n_before = 0;
    for (size_t k = 0; k < line.n; k++) n_turns += line.items[k].n_turns;
    for (size_t k = 0; k < line.n; n_before += line.items[k++].n_turns) {
        const GroupPiece *piece = &line.items[k];
        for (size_t i = 0; piece->rank == cluster_rank(cluster) && i < piece->n_turns; i++)
            VEC_PUSH(&minibatches->items[(n_before + i) * minibatches->n / n_turns],
                     examples->items[piece->first + i]);
    }
}

/* A GPU needs about this many tokens to be busy, so smaller pieces would gain nothing by keeping
 * more ranks at work. They are counted as a tree's nodes, since each piece computes again the
 * prefixes that it shares with another. */
enum { PIECE_TOKENS = 4096 };

static bool have_same_prompt(const Example *a, const Example *b) {
    return a->prompt->n == b->prompt->n &&
           memcmp(a->prompt->items, b->prompt->items, a->prompt->n * sizeof(int32_t)) == 0;
}

/* Its pieces go to mini-batches at even distances, from `first` on. */
static void deal_group(Minibatches *minibatches, const Examples *examples, size_t first,
                       size_t max_turns) {
    size_t n_wanted = MAX(1 + examples_count_nodes(examples) / PIECE_TOKENS,
                          (examples->n + max_turns - 1) / max_turns);
    size_t n_pieces = MIN(n_wanted, minibatches->n);
    for (size_t i = 0, piece = 0; i < examples->n; i++) {
        if (i && !have_same_prompt(&examples->items[i - 1], &examples->items[i]))
            piece = i * n_pieces / examples->n;
        size_t m = (first + piece * minibatches->n / n_pieces) % minibatches->n;
        VEC_PUSH(&minibatches->items[m], examples->items[i]);
    }
}

Minibatches minibatches_split(Cluster *cluster, const TrajectoryGroups *groups,
                              const UpdateOptions *options, float min_logprob, size_t n_dealt) {
    size_t counts[] = {0, groups->n};
    for (size_t g = 0; g < groups->n; g++) counts[0] += count_calls(&groups->items[g]);
    cluster_all_reduce_counts(cluster, counts, COUNT_OF(counts));
    size_t n_calls = counts[0], n_groups = counts[1];
    Minibatches minibatches = {0};
    while (minibatches.n < n_dealt || minibatches.n * (size_t)options->minibatch_turns < n_calls)
        VEC_PUSH(&minibatches, (Examples){0});
    if (minibatches.n == 0) return minibatches;
    AUTO_FREE GroupPieces pieces = {0};
    AUTO_FREE Examples all = {0};
    for (const TrajectoryGroup *group = groups->items; group < groups->items + groups->n; group++) {
        AUTO_FREE Examples examples = list_examples(group, options, min_logprob);
        if (n_dealt)
            deal_group(&minibatches, &examples, group->index * minibatches.n / n_groups,
                       (size_t)options->minibatch_turns);
        else
            cut_group(&pieces, &all, &examples,
                      (GroupPiece){.group = group->index, .rank = cluster_rank(cluster)},
                      ((double)group->index + 0.5) / (double)n_groups);
    }
    if (!n_dealt) split_pieces(&minibatches, cluster, &pieces, &all);
    return minibatches;
}

void minibatches_free(Minibatches *minibatches) {
    for (size_t m = 0; m < minibatches->n; m++) VEC_FREE(&minibatches->items[m]);
    VEC_FREE(minibatches);
}
