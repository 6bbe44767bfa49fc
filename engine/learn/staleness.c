#include "engine/learn/staleness.h"

#include <math.h>

#include "engine/learn/scoring.h"

typedef VEC(Example *) ExampleList;

/* Marks the stale examples, and lists those that have a policy term. */
static ExampleList find_stale(StaleSums *out, Minibatches *minibatches, int policy_version) {
    ExampleList list = {0};
    for (size_t m = 0; m < minibatches->n; m++) {
        for (size_t i = 0; i < minibatches->items[m].n; i++) {
            Example *example = &minibatches->items[m].items[i];
            example->is_stale = example->response->versions.items[0] < policy_version;
            out->n_targets += example->n_targets;
            out->n_stale += example->is_stale ? example->n_targets : 0;
            if (example->is_stale && example->advantage != 0 && !example->masked)
                VEC_PUSH(&list, example);
        }
    }
    return list;
}

static void weigh(StaleSums *out, const Example *example, float *weights, float cap) {
    const Response *response = example->response;
    for (size_t t = 0; t < response->ids.n; t++) {
        if (response_is_forced(response, t)) continue;
        weights[t] = fminf(expf(example->anchors[t] - response->logprobs.items[t]), cap);
        out->n_weighted++;
        out->n_truncated += weights[t] == cap;
        out->weight += weights[t];
    }
}

static void sum_over_ranks(StaleSums *own, Cluster *cluster) {
    size_t n_ranks = 0;
    AUTO_FREE StaleSums *all = cluster_all_gather(cluster, own, 1, sizeof *own, &n_ranks);
    *own = (StaleSums){0};
    for (const StaleSums *other = all; other < all + n_ranks; other++) {
        own->n_targets += other->n_targets;
        own->n_stale += other->n_stale;
        own->n_weighted += other->n_weighted;
        own->n_truncated += other->n_truncated;
        own->weight += other->weight;
    }
}

bool staleness_correct(Staleness *out, const Learner *learner, Minibatches *minibatches,
                       int policy_version, double temperature, Error *err) {
    AUTO_FREE ExampleList stale = find_stale(&out->sums, minibatches, policy_version);
    size_t n_tokens = 0;
    for (size_t i = 0; i < stale.n; i++) n_tokens += stale.items[i]->response->ids.n;
    VEC_RESERVE(&out->storage, 2 * n_tokens); /* the anchors, and then the weights */
    AUTO_FREE float **anchors = NEW_ARRAY(float *, stale.n);
    AUTO_FREE Examples as_sampled = {0};
    for (size_t i = 0, at = 0; i < stale.n; at += stale.items[i++]->response->ids.n) {
        Example *example = stale.items[i];
        example->anchors = anchors[i] = out->storage.items + at;
        example->stale_weights = anchors[i] + n_tokens;
        VEC_PUSH(&as_sampled,
                 example_make(example->sampled_prompt ? example->sampled_prompt : example->prompt,
                              example->response, example->loss));
    }
    if (!scoring_run(learner->train_pass, anchors, &out->n_nodes, &as_sampled,
                     optimiser_model(learner->optimiser), (float)temperature, err))
        return false;
    for (size_t i = 0; i < stale.n; i++)
        weigh(&out->sums, stale.items[i], anchors[i] + n_tokens,
              (float)learner->options->importance_sampling_cap);
    sum_over_ranks(&out->sums, learner->cluster);
    return true;
}
