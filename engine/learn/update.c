#include "engine/learn/update.h"

#include <math.h>

#include "engine/base/log.h"
#include "kernels/formulas.h"

static const char *const RECOMPUTE_NAMES[] = {
    [RECOMPUTE_AUTO] = "auto", [RECOMPUTE_ALWAYS] = "always", NULL};

#define ROWS_OF UpdateOptions
const ConfigRow UPDATE_ROWS[] = {
    INTEGER_ROW(minibatch_turns, "train.minibatch_turns", 128, 1, 100000000, KEY_TRAINING,
                "Turns per update. A step makes at most ceil(turns / this) updates."),
    INTEGER_ROW(microbatch_tokens, "train.microbatch_tokens", 0, 0, 1000000, KEY_TRAINING,
                "Nodes in one token tree, at least a prompt and a response. 0 takes 1024 on the"
                " CPU and 8192 on CUDA, or that least."),
    CHOICE_ROW(recompute, "train.recompute", RECOMPUTE_AUTO, RECOMPUTE_NAMES, KEY_TRAINING,
               "Activation checkpointing: recompute as many layers as memory demands, or all."),
    NUMBER_ROW(clip_low, "train.clip_low", 0.2, 0, 1, KEY_TRAINING,
               "The importance ratio is clipped at 1 minus this."),
    NUMBER_ROW(clip_high, "train.clip_high", 0.2, 0, 100, KEY_TRAINING,
               "The importance ratio is clipped at 1 plus this."),
    NUMBER_ROW(dual_clip, "train.dual_clip", 3, 1, 1e6, KEY_TRAINING,
               "The most that the ratio counts where the advantage is negative."),
    NUMBER_ROW(kl, "train.kl", 0.01, 0, 1000, KEY_TRAINING,
               "Weight of the KL term. 0 saves the reference pass."),
    NUMBER_ROW(entropy, "train.entropy", 0.001, 0, 1000, KEY_TRAINING,
               "Weight of the entropy bonus."),
    {0},
};

enum { BUCKET_GRAIN = 64 }; /* floats, so that buckets are aligned for wide loads */

/* The targets of a mini-batch, on all ranks. */
typedef struct {
    size_t of_kind[N_LOSS_KINDS], all;
} TargetCounts;

static TargetCounts count_targets(Cluster *cluster, const Examples *examples) {
    TargetCounts counts = {0};
    for (size_t i = 0; i < examples->n; i++)
        counts.of_kind[examples->items[i].loss] += example_count_targets(&examples->items[i]);
    cluster_all_reduce_counts(cluster, counts.of_kind, N_LOSS_KINDS);
    for (int kind = 0; kind < N_LOSS_KINDS; kind++) counts.all += counts.of_kind[kind];
    return counts;
}

/* The kernel divides by the number of all targets, so each kind's own denominator goes into the
 * tree's weights. With one kind, that factor is exactly 1. */
static Objective prepare_objective(Tree *tree, const UpdateOptions *options,
                                   const TargetCounts *counts) {
    bool needs_reference = false;
    for (size_t i = 0; i < tree->targets.n; i++) {
        TokenTarget *target = &tree->targets.items[i];
        target->weight *= (float)counts->all / (float)counts->of_kind[target->loss];
        needs_reference |= loss_is_rl(target->loss);
    }
    return (Objective){.clip_low = (float)options->clip_low,
                       .clip_high = (float)options->clip_high,
                       .dual_clip = (float)options->dual_clip,
                       .kl_weight = needs_reference ? (float)options->kl : 0,
                       .entropy_weight = (float)options->entropy,
                       .scale = 1.0f / (float)counts->all};
}

static void add_scores(UpdateStats *stats, const Tree *tree, const TokenScore *scores) {
    stats->n_nodes += tree->forest.ids.n;
    stats->n_scored += tree->targets.n;
    for (size_t i = 0; i < tree->targets.n; i++) {
        const TokenTarget *target = &tree->targets.items[i];
        stats->loss += target->weight * scores[i].loss;
        stats->entropy += scores[i].entropy;
        stats->kl += scores[i].kl;
        stats->clipped += scores[i].clipped;
        if (target->loss == LOSS_DISTILLATION) {
            stats->n_distilled++;
            stats->teacher_kl += scores[i].loss;
        }
        if (!loss_is_rl(target->loss)) continue;
        stats->n_masked += scores[i].logprob < target->min_logprob;
        if (stats->n_updates || tree_target_source(tree, i).example->off_policy) continue;
        stats->gap += fabsf(scores[i].logprob - target->behaviour_logprob);
        stats->n_gaps++;
    }
}

static bool has_no_loss(const Example *example, const UpdateOptions *options) {
    return loss_is_rl(example->loss) && example->advantage == 0 && options->kl == 0 &&
           options->entropy == 0;
}

static void send_ready(void *buckets, size_t first) { buckets_send(buckets, first); }

/* The gradient is final only in the last tree's backward pass, so the all-reduce overlaps that.
 * With `overlap`, each tree is built and started while the device works on the one before. */
static bool run_trees(const Learner *learner, const Examples *examples, const TargetCounts *counts,
                      float temperature, Loss *loss, UpdateStats *stats, Error *err) {
    const Adapter *adapter = learner->optimiser->adapter;
    size_t max_started = adapter->decoder->device->uses.overlap ? 2 : 1;
    Tree trees[2] = {0};
    PendingScores pending[2] = {0};
    size_t first = 0, n_started = 0, n_collected = 0;
    bool ok = true;
    while (ok && (first < examples->n || n_collected < n_started)) {
        if (first < examples->n && n_started - n_collected < max_started) {
            size_t i = n_started++ % 2;
            first += train_pass_build_tree(learner->train_pass, &trees[i], examples->items + first,
                                           examples->n - first);
            loss->objective = prepare_objective(&trees[i], learner->options, counts);
            if (first == examples->n) loss->gradient.on_ready = send_ready;
            pending[i] =
                train_pass_start(learner->train_pass, &trees[i], adapter, temperature, loss);
        } else {
            size_t i = n_collected++ % 2;
            const TokenScore *scores = train_pass_collect(learner->train_pass, pending[i], err);
            ok = scores != NULL;
            if (ok) add_scores(stats, &trees[i], scores);
        }
    }
    for (int i = 0; i < 2; i++) tree_free(&trees[i]);
    return ok;
}

bool update_accumulate(const Learner *learner, Examples *examples, double temperature,
                       UpdateStats *stats, Error *err) {
    for (size_t i = 0; i < examples->n; i++) stats->n_off_policy += examples->items[i].off_policy;
    if (!train_pass_check_teachers(learner->train_pass, examples, err)) return false;
    examples_sort(examples);
    TargetCounts counts = count_targets(learner->cluster, examples);
    if (counts.all == 0) return true;
    AUTO_FREE Examples computed = {0};
    for (size_t i = 0; i < examples->n; i++) {
        const Example *example = &examples->items[i];
        stats->n_targets += example_count_targets(example);
        if (!has_no_loss(example, learner->options)) VEC_PUSH(&computed, *example);
    }

    Optimiser *optimiser = learner->optimiser;
    optimiser->has_gradient = true;
    size_t bucket_size = (size_t)(learner->bucket_mb * (1 << 20)) / sizeof(float);
    Buckets buckets = {.cluster = learner->cluster,
                       .reducer = learner->reducer,
                       .bucket_size = bucket_size / BUCKET_GRAIN * BUCKET_GRAIN,
                       .values = optimiser->grads,
                       .n_unsent = optimiser->adapter->n_params};
    Loss loss = {.reference = learner->reference,
                 .gradient = {.values = optimiser->grads, .user = &buckets}};
    return run_trees(learner, &computed, &counts, (float)temperature, &loss, stats, err) &&
           buckets_finish(&buckets, err);
}

bool update_apply(const Learner *learner, double lr, UpdateStats *stats, Error *err) {
    if (!learner->optimiser->has_gradient) return true;
    OptimiserOptions adamw = *learner->adamw;
    adamw.lr = lr;
    float norm = 0;
    if (!optimiser_step(learner->optimiser, &norm, &adamw, err)) return false;
    if (isfinite(norm)) {
        stats->n_updates++;
        stats->grad_norm += norm;
    } else {
        stats->n_skipped++;
        log_warning("an update was skipped, because its gradient is not finite");
    }
    return true;
}

void update_collect_stats(const Learner *learner, UpdateStats *stats) {
    size_t n_ranks = 0;
    AUTO_FREE UpdateStats *all =
        cluster_all_gather(learner->cluster, stats, 1, sizeof *stats, &n_ranks);
    *stats = all[0];
    for (const UpdateStats *other = all + 1; other < all + n_ranks; other++) {
        stats->n_nodes += other->n_nodes;
        stats->n_targets += other->n_targets;
        stats->n_scored += other->n_scored;
        stats->n_distilled += other->n_distilled;
        stats->teacher_kl += other->teacher_kl;
        stats->n_off_policy += other->n_off_policy;
        stats->n_masked += other->n_masked;
        stats->loss += other->loss;
        stats->entropy += other->entropy;
        stats->kl += other->kl;
        stats->clipped += other->clipped;
        stats->n_gaps += other->n_gaps;
        stats->gap += other->gap;
    }
}
