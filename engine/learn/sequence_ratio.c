#include "engine/learn/sequence_ratio.h"

/* An example's sources are consecutive, so the place of its first one names it. */
static void number_responses(size_t *firsts, const Tree *tree) {
    const TargetSource *sources = tree->sources.items;
    for (size_t s = 0; s < tree->sources.n; s++)
        firsts[s] = s && sources[s].example == sources[s - 1].example ? firsts[s - 1] : s;
}

TokenTarget *sequence_ratio_targets(const Tree *tree, const TokenScore *scores, RatioLevel level) {
    const LogitRequest *requests = tree->rows.requests.items;
    size_t n = tree->targets.n;
    AUTO_FREE size_t *firsts = NEW_ARRAY(size_t, n);
    AUTO_FREE double *sums = NEW_ARRAY(double, n);
    number_responses(firsts, tree);
    for (size_t i = 0; i < n; i++)
        sums[firsts[requests[i].owner]] +=
            scores[i].logprob - tree->targets.items[i].behaviour_logprob;

    TokenTarget *targets = NEW_ARRAY(TokenTarget, n);
    for (size_t i = 0; i < n; i++) {
        double log_ratio = sums[firsts[requests[i].owner]];
        if (level == RATIO_OF_MEAN)
            log_ratio /= (double)tree_target_source(tree, i).example->n_targets;
        targets[i] = tree->targets.items[i];
        targets[i].behaviour_logprob = (float)(scores[i].logprob - log_ratio);
    }
    return targets;
}
