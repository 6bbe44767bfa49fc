/* update.h: one update of the policy on a mini-batch, data parallel over the ranks.
 *
 *     loss = sum over kinds k of (1 / N_k) sum over the tokens t of kind k of weight_t loss_t
 *
 * N_k counts the tokens of kind k on all ranks, whatever their weights. token_loss, in
 * kernels/formulas.h, defines each kind. An example whose loss and gradient are exactly 0, as with
 * no advantage and neither a KL nor an entropy term, counts in N_k and is never computed.
 *
 * Some loss types put another denominator in place of RL's N_k, for all but the entropy bonus. With
 * B responses of that kind on all ranks, it is B times the response's own tokens for grpo, B times
 * the token limit for dr_grpo, and B for rloo. */
#ifndef LEARN_UPDATE_H
#define LEARN_UPDATE_H
#include "engine/config/config.h"
#include "engine/config/loss_types.h"
#include "engine/learn/optimiser.h"
#include "engine/learn/train_pass.h"

typedef enum { RECOMPUTE_AUTO, RECOMPUTE_ALWAYS } Recompute;

typedef enum { SAMPLING_LEVEL_TOKEN, SAMPLING_LEVEL_SEQUENCE } SamplingLevel;

typedef struct {
    int minibatch_turns, microbatch_tokens;
    Recompute recompute;
    double clip_low, clip_high, dual_clip, importance_sampling_cap, kl, entropy;
    LossType loss_type;
    SamplingLevel importance_sampling_level;
    bool mask_truncated_completions;
} UpdateOptions;

extern const ConfigRow UPDATE_ROWS[];

/* All borrowed. */
typedef struct {
    const UpdateOptions *options;
    const OptimiserOptions *adamw;
    int max_response_tokens;
    TrainPass *train_pass;
    Optimiser *optimiser;
    Model reference; /* the policy that the run began with, if there is a KL term */
    Cluster *cluster;
    void (*before_change)(void *user); /* if set, every rank calls it before each update */
    void *user;
} Learner;

/* Sums over a step's updates. All zeros to begin with. */
typedef struct {
    int n_updates, n_skipped;
    double grad_norm; /* over updates that were not skipped */
    size_t n_nodes, n_targets;
    size_t n_scored;     /* targets that were computed; the others' loss, kl and clipped are 0 */
    size_t n_distilled;  /* targets */
    size_t n_off_policy; /* examples */
    size_t n_masked;     /* scored targets too unlikely for a policy term */
    double loss;         /* each update's loss times its number of targets */
    double entropy;      /* over scored targets */
    double kl, clipped;  /* over targets that are not distilled */
    double teacher_kl;   /* KL(teacher || student), over those that are */
    size_t n_gaps;
    double gap; /* |trained - sampled log-probability|, over those on-policy, before any update */
} UpdateStats;

/* Whether it has a loss, and so takes a pass. */
bool update_computes(const UpdateOptions *options, const Example *example);
/* Adds the gradient of the loss of all ranks' examples to the optimiser's, which must be zero if
 * there are several ranks. Logits are divided by `temperature`, as in sampling. Sorts the examples;
 * there may be none. */
bool update_accumulate(const Learner *learner, Examples *examples, double temperature,
                       UpdateStats *stats, Error *err);
/* Applies the gradient at the learning rate `lr`, if there is one, or says that it is not finite
 * and drops it. */
bool update_apply(const Learner *learner, double lr, UpdateStats *stats, Error *err);

/* Turns this rank's sums into the job's. */
void update_collect_stats(const Learner *learner, UpdateStats *stats);

#endif
