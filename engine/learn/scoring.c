#include "engine/learn/scoring.h"

bool scoring_run(TrainPass *train_pass, float *const *logprobs, size_t *n_nodes, Examples *examples,
                 Model model, float temperature, Error *err) {
    AUTO(tree_free) Tree tree = {0};
    examples_sort(examples);
    for (size_t first = 0; first < examples->n;) {
        first +=
            train_pass_build_tree(train_pass, &tree, examples->items + first, examples->n - first);
        const TokenScore *scores = train_pass_collect(
            train_pass, train_pass_start(train_pass, &tree, model, temperature, NULL), err);
        if (!scores) return false;
        *n_nodes += tree.forest.ids.n;
        for (size_t i = 0; i < tree.targets.n; i++) {
            TargetSource source = tree_target_source(&tree, i);
            logprobs[source.example->order][source.index] = scores[i].logprob;
        }
    }
    return true;
}
