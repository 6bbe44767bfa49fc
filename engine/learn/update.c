#include "engine/learn/update.h"

#include <math.h>

#include "engine/base/log.h"
#include "kernels/formulas.h"

static const char *const RECOMPUTE_NAMES[] = {
    [RECOMPUTE_AUTO] = "auto", [RECOMPUTE_ALWAYS] = "always", NULL};
static const char *const LEVEL_NAMES[] = {
    [SAMPLING_LEVEL_TOKEN] = "token", [SAMPLING_LEVEL_SEQUENCE] = "sequence", NULL};

#define ROWS_OF UpdateOptions
const ConfigRow UPDATE_ROWS[] = {
    INTEGER_ROW(minibatch_turns, "train.minibatch_turns", 128, 1, 100000000, KEY_TRAINING,
                "Turns per update. A step has ceil(turns / this) mini-batches, or with fork at "
                "least fork.updates."),
    INTEGER_ROW(microbatch_tokens, "train.microbatch_tokens", 0, 0, 1000000, KEY_TRAINING,
                "Nodes in one token tree, at least a prompt and a response. 0 takes 8192 on CUDA, "
                "and on the CPU from 1024 to 4096, for a prompt and a group's responses; or that "
                "least if it is more. It takes less if memory is short."),
    CHOICE_ROW(recompute, "train.recompute", RECOMPUTE_AUTO, RECOMPUTE_NAMES, KEY_TRAINING,
               "Activation checkpointing: recompute as many layers as memory demands, or all."),
    CHOICE_ROW(loss_type, "train.loss_type", LOSS_TYPE_TOKEN_MEAN, LOSS_TYPE_NAMES, KEY_TRAINING,
               LOSS_TYPE_HELP),
    CHOICE_ROW(importance_sampling_level, "train.importance_sampling_level", SAMPLING_LEVEL_TOKEN,
               LEVEL_NAMES, KEY_TRAINING,
               "Each token has its own importance ratio or, as in GSPO, the geometric mean of its "
               "response's. It does not affect train.loss_type=rloo."),
    FLAG_ROW(mask_truncated_completions, "train.mask_truncated_completions", false, KEY_TRAINING,
             "Leave responses that were cut off out of the loss. Their rewards still count."),
    NUMBER_ROW(clip_low, "train.clip_low", 0.2, 0, 1, KEY_TRAINING,
               "The importance ratio is clipped at 1 minus this."),
    NUMBER_ROW(clip_high, "train.clip_high", 0.2, 0, 100, KEY_TRAINING,
               "The importance ratio is clipped at 1 plus this."),
    NUMBER_ROW(dual_clip, "train.dual_clip", 3, 1, 1e6, KEY_TRAINING,
               "The most that the ratio counts where the advantage is negative."),
    NUMBER_ROW(importance_sampling_cap, "train.importance_sampling_cap", 2, 1, 1e6, KEY_TRAINING,
               "With rollout.max_staleness: a stale token's importance weight is truncated here."),
    NUMBER_ROW(kl, "train.kl", 0.01, 0, 1000, KEY_TRAINING,
               "Weight of the KL term. 0 saves the reference pass."),
    NUMBER_ROW(entropy, "train.entropy", 0.001, 0, 1000, KEY_TRAINING,
               "Weight of the entropy bonus."),
    {0},
};

/* The targets of a mini-batch, on all ranks, and the responses that RL's come from. */
typedef struct {
    size_t of_kind[N_LOSS_KINDS], all, n_responses;
} TargetCounts;

static TargetCounts count_targets(Cluster *cluster, const Examples *examples) {
    size_t sums[N_LOSS_KINDS + 1] = {0};
    for (size_t i = 0; i < examples->n; i++) {
        const Example *example = &examples->items[i];
        if (!example->masked) sums[example->loss] += example->n_targets;
        sums[N_LOSS_KINDS] += loss_is_rl(example->loss);
    }
    cluster_all_reduce_counts(cluster, sums, COUNT_OF(sums));
    TargetCounts counts = {.n_responses = sums[N_LOSS_KINDS]};
    for (int kind = 0; kind < N_LOSS_KINDS; kind++) counts.all += counts.of_kind[kind] = sums[kind];
    return counts;
}

static size_t denominator_of(const Example *example, const Learner *learner,
                             const TargetCounts *counts) {
    switch (loss_is_rl(example->loss) ? learner->options->loss_type : LOSS_TYPE_TOKEN_MEAN) {
    case LOSS_TYPE_RESPONSE_MEAN:
        return counts->n_responses * example->n_targets;
    case LOSS_TYPE_FIXED_LENGTH:
        return counts->n_responses * (size_t)learner->max_response_tokens;
    case LOSS_TYPE_RLOO:
        return counts->n_responses;
    case LOSS_TYPE_TOKEN_MEAN:
    case LOSS_TYPE_CISPO:
        break;
    }
    return counts->of_kind[example->loss];
}

static RatioLevel ratio_level_of(const UpdateOptions *options) {
    if (options->loss_type == LOSS_TYPE_RLOO) return RATIO_OF_SUM;
    return options->importance_sampling_level == SAMPLING_LEVEL_SEQUENCE ? RATIO_OF_MEAN
                                                                         : RATIO_OF_TOKEN;
}

/* The kernel divides by the number of all targets, so each target's own denominator goes into its
 * weight. For a token mean of one kind, that factor is exactly 1. */
static void prepare_loss(Loss *loss, Tree *tree, const Learner *learner,
                         const TargetCounts *counts) {
    const UpdateOptions *options = learner->options;
    bool has_rl = false;
    for (size_t i = 0; i < tree->targets.n; i++) {
        TokenTarget *target = &tree->targets.items[i];
        float denominator =
            (float)denominator_of(tree_target_source(tree, i).example, learner, counts);
        target->weight *= (float)counts->all / denominator;
        target->bonus_scale = denominator / (float)counts->of_kind[target->loss];
        has_rl |= loss_is_rl(target->loss);
    }
    loss->ratio_level = has_rl ? ratio_level_of(options) : RATIO_OF_TOKEN;
    loss->objective = (Objective){.clip_low = (float)options->clip_low,
                                  .clip_high = (float)options->clip_high,
                                  .dual_clip = (float)options->dual_clip,
                                  .kl_weight = has_rl ? (float)options->kl : 0,
                                  .entropy_weight = (float)options->entropy,
                                  .scale = 1.0f / (float)counts->all};
}

/* RLOO's policy term belongs to the response, and each of its tokens has scored the whole of it. */
static double share_of_loss(const TokenScore *score, const TokenTarget *target,
                            const Example *example, const UpdateOptions *options) {
    if (options->loss_type != LOSS_TYPE_RLOO || !loss_is_rl(target->loss))
        return target->weight * score->loss;
    double own = options->kl * score->kl - options->entropy * target->bonus_scale * score->entropy;
    return target->weight * (own + (score->loss - own) / (double)example->n_targets);
}

static void add_scores(UpdateStats *stats, const Tree *tree, const TokenScore *scores,
                       const UpdateOptions *options) {
    stats->n_nodes += tree->forest.ids.n;
    stats->n_scored += tree->targets.n;
    for (size_t i = 0; i < tree->targets.n; i++) {
        const TokenTarget *target = &tree->targets.items[i];
        const Example *example = tree_target_source(tree, i).example;
        stats->loss += share_of_loss(&scores[i], target, example, options);
        stats->entropy += scores[i].entropy;
        stats->kl += scores[i].kl;
        stats->clipped += scores[i].clipped;
        if (target->loss == LOSS_DISTILLATION) {
            stats->n_distilled++;
            stats->teacher_kl += scores[i].loss;
        }
        if (!loss_is_rl(target->loss)) continue;
        stats->n_masked += scores[i].logprob < target->min_logprob;
        if (stats->n_updates || example->off_policy || example->is_stale) continue;
        stats->gap += fabsf(scores[i].logprob - target->behaviour_logprob);
        stats->n_gaps++;
    }
}

bool update_computes(const UpdateOptions *options, const Example *example) {
    return !example->masked && (!loss_is_rl(example->loss) || example->advantage != 0 ||
                                options->kl != 0 || options->entropy != 0);
}

static void send_ready(void *buckets, size_t first) { buckets_send(buckets, first); }

/* The gradient is final only in the last tree's backward pass, so the reduction overlaps that.
 * With `overlap`, each tree is built and started while the device works on the one before. */
static bool run_trees(const Learner *learner, const Examples *examples, const TargetCounts *counts,
                      float temperature, Loss *loss, UpdateStats *stats, Error *err) {
    Model model = optimiser_model(learner->optimiser);
    size_t max_started = model.decoder->device->uses.overlap ? 2 : 1;
    Tree trees[2] = {0};
    PendingScores pending[2] = {0};
    size_t first = 0, n_started = 0, n_collected = 0;
    bool ok = true;
    while (ok && (first < examples->n || n_collected < n_started)) {
        if (first < examples->n && n_started - n_collected < max_started) {
            size_t i = n_started++ % 2;
            first += train_pass_build_tree(learner->train_pass, &trees[i], examples->items + first,
                                           examples->n - first);
            prepare_loss(loss, &trees[i], learner, counts);
            if (first == examples->n) loss->gradient.on_ready = send_ready;
            pending[i] = train_pass_start(learner->train_pass, &trees[i], model, temperature, loss);
        } else {
            size_t i = n_collected++ % 2;
            const TokenScore *scores = train_pass_collect(learner->train_pass, pending[i], err);
            ok = scores != NULL;
            if (ok) add_scores(stats, &trees[i], scores, learner->options);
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
        if (example->masked) continue;
        stats->n_targets += example->n_targets;
        if (update_computes(learner->options, example)) VEC_PUSH(&computed, *example);
    }

    Optimiser *optimiser = learner->optimiser;
    Buckets buckets = optimiser_begin(optimiser);
    Loss loss = {.reference = learner->reference,
                 .gradient = {.values = optimiser->grads, .user = &buckets}};
    return run_trees(learner, &computed, &counts, (float)temperature, &loss, stats, err) &&
           buckets_finish(&buckets, err);
}

bool update_apply(const Learner *learner, double lr, UpdateStats *stats, Error *err) {
    if (!learner->optimiser->has_gradient) return true;
    if (learner->before_change) learner->before_change(learner->user);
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
