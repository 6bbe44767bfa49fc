/* formulas.h: the scalar arithmetic that all back ends share, so that it is defined once. */
#ifndef KERNELS_FORMULAS_H
#define KERNELS_FORMULAS_H
#include <math.h>
#include <string.h>

#include "kernels/operands.h"

/* The SplitMix64 finaliser: a bijection whose output bits each depend on all input bits. */
KERNEL_INLINE uint64_t mix_bits(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
    return x ^ (x >> 31);
}

/* An upper bound of gumbel_noise: a token whose logit trails the best noisy one by more than this
 * cannot win. */
#define GUMBEL_MAX 22.9f

/* The uniform number behind gumbel_noise, times 2^32. */
KERNEL_INLINE uint32_t gumbel_bits(uint64_t key, int32_t token) {
    return (uint32_t)(mix_bits(key + 0x9e3779b97f4a7c15ULL * (uint64_t)token) >> 32);
}

/* -log(-log(1 - u)) for a uniform u. Large noise comes from small u, where floats are dense, so
 * that unlikely tokens keep their true odds. */
KERNEL_INLINE float gumbel_noise(uint64_t key, int32_t token) {
    uint32_t bits = gumbel_bits(key, token);
    float u = fminf(((float)bits + 0.5f) * 0x1p-32f, 1.0f - 0x1p-24f);
    return -logf(-log1pf(-u));
}

/* The floats in ascending order, with NaNs at both ends, for bisection. */
KERNEL_INLINE float float_of_rank(uint32_t rank) {
    uint32_t bits = rank >> 31 ? rank ^ 0x80000000U : ~rank;
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* Log-ratios are clamped to this, so that their exponentials stay finite. */
#define MAX_LOG_RATIO 20.0f
#define MAX_KL 10.0f

KERNEL_INLINE float clamp_log_ratio(float x) {
    return fminf(fmaxf(x, -MAX_LOG_RATIO), MAX_LOG_RATIO);
}

/* Whether a kind of loss is RL's. It then has the KL term, which needs the reference pass, and the
 * entropy bonus, and counts in the policy's metrics. */
KERNEL_INLINE bool loss_is_rl(LossKind loss) {
    return loss == LOSS_POLICY_GRADIENT || loss == LOSS_CISPO;
}

/* PPO's dual-clip loss. With the importance ratio rho = exp(logprob - behaviour_logprob), it is
 * max(-A rho, -A clip(rho)), and at most -A dual_clip where A < 0. Returns its slope by logprob. */
KERNEL_INLINE float policy_gradient_loss(TokenScore *score, float advantage, float log_ratio,
                                         const Objective *objective) {
    float ratio = expf(clamp_log_ratio(log_ratio));
    float bounded = advantage >= 0.0f
                        ? fminf(ratio, 1.0f + objective->clip_high)
                        : fminf(fmaxf(ratio, 1.0f - objective->clip_low), objective->dual_clip);
    bool clipped = bounded != ratio && advantage != 0.0f;
    score->clipped = clipped ? 1.0f : 0.0f;
    score->loss = -advantage * bounded;
    return clipped || fabsf(log_ratio) > MAX_LOG_RATIO ? 0.0f : -advantage * ratio;
}

/* CISPO's loss, -min(rho, 1 + clip_high) A logprob, with no gradient through rho. Returns its slope
 * by logprob, which the clip bounds but never cuts off. */
KERNEL_INLINE float cispo_loss(TokenScore *score, float advantage, float log_ratio,
                               const Objective *objective) {
    float ratio = expf(clamp_log_ratio(log_ratio));
    float bounded = fminf(ratio, 1.0f + objective->clip_high);
    score->clipped = bounded != ratio && advantage != 0.0f ? 1.0f : 0.0f;
    score->loss = -advantage * bounded * score->logprob;
    return -advantage * bounded;
}

/* Distillation's loss is KL(teacher || student): the sum of this over the listed choices and the
 * bucket. */
KERNEL_INLINE float distillation_term(float teacher_logprob, float logprob) {
    float probability = expf(teacher_logprob);
    return probability == 0.0f ? 0.0f : probability * (teacher_logprob - logprob);
}

/* Fills a score's loss, kl and clipped from its logprob and entropy, and returns the derivative of
 * weight * loss by logprob. `reference` may be NULL. With d = reference - logprob, RL's losses gain
 *
 *     kl_weight min(exp(d) - d - 1, MAX_KL) - entropy_weight bonus_scale entropy.
 *
 * Distillation's loss needs the whole row, so the kernel fills it afterwards. Its gradient is that
 * of a cross-entropy on soft labels: the slope is spread over the choices by the teacher's
 * probabilities, and within the bucket in proportion to the student's own. */
KERNEL_INLINE float token_loss(TokenScore *score, const TokenTarget *target,
                               const TokenScore *reference, const Objective *objective) {
    float advantage = score->logprob < target->min_logprob ? 0.0f : target->advantage;
    float log_ratio = target->unit_ratio ? 0.0f : score->logprob - target->behaviour_logprob;
    float slope = 0.0f;
    score->loss = score->kl = score->clipped = 0.0f;
    switch (target->loss) {
    case LOSS_POLICY_GRADIENT:
        slope = policy_gradient_loss(score, advantage, log_ratio, objective);
        break;
    case LOSS_CISPO:
        slope = cispo_loss(score, advantage, log_ratio, objective);
        break;
    case LOSS_CROSS_ENTROPY:
        score->loss = -score->logprob;
        slope = -1.0f;
        break;
    case LOSS_DISTILLATION:
        slope = -1.0f;
        break;
    case N_LOSS_KINDS:
        break;
    }
    if (!loss_is_rl(target->loss)) return target->weight * slope;

    if (reference) {
        float d = clamp_log_ratio(reference->logprob - score->logprob);
        float kl = expm1f(d) - d;
        score->kl = fminf(kl, MAX_KL);
        if (kl < MAX_KL) slope -= objective->kl_weight * expm1f(d);
    }
    score->loss = score->loss + objective->kl_weight * score->kl -
                  objective->entropy_weight * target->bonus_scale * score->entropy;
    return target->weight * slope;
}

/* The derivative of weight * loss by the entropy is -entropy_weight times this. */
KERNEL_INLINE float token_bonus_weight(const TokenTarget *target) {
    return loss_is_rl(target->loss) ? target->weight * target->bonus_scale : 0.0f;
}

/* Keeps the length of a DeltaNet's query or key from 0. */
#define DELTA_LENGTH_EPS 1e-6f

KERNEL_INLINE float logistic(float x) { return 1.0f / (1.0f + expf(fminf(-x, 80.0f))); }

/* What one token's `b` and `a` mean to a value head of a DeltaNet. */
typedef struct {
    float beta, log_decay;
    float slope; /* of log_decay by `a`, and by step_bias; that by log_rate is log_decay itself */
} DeltaGate;

KERNEL_INLINE DeltaGate delta_gate(float b, float a, const DeltaNet *net, int head) {
    float step = a + net->step_bias[head], rate = expf(net->log_rates[head]);
    DeltaGate gate = {logistic(b), -rate * (fmaxf(step, 0.0f) + log1pf(expf(-fabsf(step)))),
                      -rate * logistic(step)};
    return gate;
}

KERNEL_INLINE float clip_factor(float norm, const AdamW *options) {
    return options->max_norm > 0.0f ? fminf(1.0f, options->max_norm / (norm + 1e-6f)) : 1.0f;
}

KERNEL_INLINE void adamw_update(float *param, float *moment1, float *moment2, float grad,
                                const AdamW *options) {
    *moment1 = options->beta1 * *moment1 + (1.0f - options->beta1) * grad;
    *moment2 = options->beta2 * *moment2 + (1.0f - options->beta2) * grad * grad;
    float step =
        *moment1 / options->correction1 / (sqrtf(*moment2 / options->correction2) + options->eps);
    *param = *param * (1.0f - options->rate * options->weight_decay) - options->rate * step;
}

#endif
