#include "engine/learn/update.h"

#include <math.h>

#include "engine/base/log.h"

static Objective make_objective(const Settings *settings, size_t n_targets) {
    return (Objective){.clip_low = (float)settings->train_clip_low,
                       .clip_high = (float)settings->train_clip_high,
                       .dual_clip = (float)settings->train_dual_clip,
                       .kl_weight = (float)settings->train_kl,
                       .entropy_weight = (float)settings->train_entropy,
                       .min_logprob = -INFINITY,
                       .scale = 1.0f / (float)n_targets};
}

static void add_scores(UpdateStats *stats, const Tree *tree, const TokenScore *scores) {
    stats->n_nodes += tree->forest.ids.n;
    stats->n_targets += tree->targets.n;
    for (size_t i = 0; i < tree->targets.n; i++) {
        stats->loss += scores[i].loss;
        stats->entropy += scores[i].entropy;
        stats->kl += scores[i].kl;
        stats->clipped += scores[i].clipped;
        if (stats->n_updates || tree_origin(tree, i).example->off_policy) continue;
        stats->gap += fabsf(scores[i].logprob - tree->targets.items[i].behaviour_logprob);
        stats->n_gaps++;
    }
}

bool update_accumulate(const Learner *learner, Examples *examples, UpdateStats *stats, Error *err) {
    examples_sort(examples);
    size_t n_targets = 0;
    for (size_t i = 0; i < examples->n; i++)
        n_targets += example_count_targets(&examples->items[i]);
    Loss loss = {make_objective(learner->settings, MAX(n_targets, 1)), learner->reference,
                 learner->optimiser->grads};

    Tree tree = {0};
    bool ok = true;
    for (size_t first = 0; ok && first < examples->n;) {
        first +=
            scorer_build_tree(learner->scorer, &tree, examples->items + first, examples->n - first);
        const TokenScore *scores =
            scorer_run(learner->scorer, &tree, learner->optimiser->adapter,
                       (float)learner->settings->rollout_temperature, &loss, err);
        ok = scores != NULL;
        if (ok) add_scores(stats, &tree, scores);
    }
    tree_free(&tree);
    return ok;
}

bool update_apply(const Learner *learner, UpdateStats *stats, Error *err) {
    float norm = 0;
    if (!optimiser_step(learner->optimiser, &norm, learner->settings, err)) return false;
    if (isfinite(norm)) {
        stats->n_updates++;
        stats->grad_norm += norm;
    } else {
        stats->n_skipped++;
        log_warning("an update was skipped, because its gradient is not finite");
    }
    return true;
}
