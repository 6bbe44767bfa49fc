/* The reference of each kind of loss of one token, and of its gradient. */
#include "tests/kernels/reference.h"

/* A term of the loss, and its derivative by the token's log-probability. */
typedef struct {
    double value, slope;
} Term;

double reference_log_total(const HostRow *row) {
    double total = 0;
    for (int i = 0; i < row->n_choices; i++) total += exp(row->logits[i].value / row->temperature);
    return log(total);
}

/* max(-A rho, -A clip(rho)), and for A < 0 at most -A c. */
static Term policy_term(double logprob, const TokenTarget *target, const Objective *objective,
                        bool *clipped) {
    double advantage = logprob < target->min_logprob ? 0 : target->advantage;
    double ratio = exp(logprob - target->behaviour_logprob);
    double near = fmin(fmax(ratio, 1.0 - objective->clip_low), 1.0 + objective->clip_high);
    double unclipped = -advantage * ratio, loss = fmax(unclipped, -advantage * near);
    if (advantage < 0) loss = fmin(loss, -advantage * objective->dual_clip);
    *clipped = loss != unclipped;
    return (Term){loss, *clipped ? 0 : unclipped};
}

/* -min(rho, limit) A logprob, where rho counts as a constant. */
static Term cispo_term(double logprob, const TokenTarget *target, const Objective *objective,
                       bool *clipped) {
    double advantage = logprob < target->min_logprob ? 0 : target->advantage;
    double ratio = exp(fmax(logprob - target->behaviour_logprob, -20));
    double limit = 1.0 + objective->clip_high, slope = -advantage * fmin(ratio, limit);
    *clipped = ratio > limit && advantage != 0;
    return (Term){slope * logprob, slope};
}

/* min(exp(d) - d - 1, 10). Clamping d to +-20 changes nothing below that cap. */
static Term kl_term(double logprob, const TokenScore *reference) {
    if (!reference) return (Term){0, 0};
    double d = reference->logprob - logprob, kl = exp(d) - d - 1;
    return kl < 10 ? (Term){kl, 1 - exp(d)} : (Term){10, 0};
}

/* Null for a choice in the bucket. */
static const TeacherChoice *find_listed(const TeacherChoice *teachers, Teacher teacher,
                                        int choice) {
    for (int i = teacher.first; i < teacher.first + teacher.n_listed; i++)
        if (teachers[i].choice == choice) return &teachers[i];
    return NULL;
}

/* The sum of q log(q / p) over the listed choices and the bucket. */
static void distil(Real score[SCORE_WIDTH], Real *dlogits, const HostRow *row, Teacher teacher,
                   const TeacherChoice *teachers, double gain) {
    double log_total = reference_log_total(row), rest = 0;
    for (int i = 0; i < row->n_choices; i++)
        if (!find_listed(teachers, teacher, i))
            rest += exp(row->logits[i].value / row->temperature - log_total);
    double teacher_rest = exp((double)teacher.rest_logprob);
    score[SCORE_REST_LOGPROB] = rest > 0 ? (Real){log(rest), 1} : (Real){0, 0};
    score[SCORE_LOSS] = (Real){teacher_rest > 0 ? teacher_rest * log(teacher_rest / rest) : 0, 1};
    for (int i = 0; i < row->n_choices; i++) {
        const TeacherChoice *listed = find_listed(teachers, teacher, i);
        double p = exp(row->logits[i].value / row->temperature - log_total);
        double q = listed ? exp((double)listed->logprob) : teacher_rest * p / rest;
        if (listed && q > 0) real_add(&score[SCORE_LOSS], q * log(q / p));
        real_add(&dlogits[i], gain * p);
        real_add(&dlogits[i], -gain * q);
    }
}

void reference_score(Real score[SCORE_WIDTH], Real *dlogits, const HostRow *row,
                     const TokenTarget *target, const TokenScore *reference,
                     const TeacherChoice *teachers, const Objective *objective) {
    double log_total = reference_log_total(row), entropy = 0;
    for (int i = 0; i < row->n_choices; i++) {
        double logprob = row->logits[i].value / row->temperature - log_total;
        entropy -= exp(logprob) * logprob;
    }
    double chosen = row->logits[target->choice].value / row->temperature - log_total;
    /* A relative error in the softmax's sum is an absolute one in all that follows from its log. */
    score[SCORE_LOGPROB] = (Real){chosen, 1};
    score[SCORE_ENTROPY] = (Real){entropy, 1};
    if (!objective) return;

    bool clipped = false;
    Term policy = {0, 0}, kl = {0, 0};
    double entropy_weight = 0, gain = (double)target->weight * objective->scale / row->temperature;
    switch (target->loss) {
    case LOSS_POLICY_GRADIENT:
    case LOSS_CISPO:
        policy = (target->loss == LOSS_CISPO ? cispo_term : policy_term)(chosen, target, objective,
                                                                         &clipped);
        kl = kl_term(chosen, reference);
        entropy_weight = (double)objective->entropy_weight * target->bonus_scale;
        break;
    case LOSS_CROSS_ENTROPY:
        policy = (Term){-chosen, -1};
        reference = NULL;
        break;
    case LOSS_DISTILLATION:
        distil(score, dlogits, row, target->teacher, teachers, gain);
        return;
    case N_LOSS_KINDS:
        break;
    }
    double loss = policy.value + objective->kl_weight * kl.value - entropy_weight * entropy;
    score[SCORE_LOSS] = (Real){loss, 1 + policy.value * policy.value};
    score[SCORE_KL] = (Real){kl.value, reference ? 1 : 0};
    score[SCORE_CLIPPED] = (Real){clipped, 0};

    Real slope = {policy.slope + objective->kl_weight * kl.slope, 1 + policy.slope * policy.slope};
    real_add_product(&dlogits[target->choice], slope, gain);
    for (int i = 0; i < row->n_choices; i++) {
        double logprob = row->logits[i].value / row->temperature - log_total;
        double weight = gain * exp(logprob);
        real_add_product(&dlogits[i], slope, -weight);
        real_add(&dlogits[i], weight * entropy_weight * logprob);
        real_add(&dlogits[i], weight * entropy_weight * entropy);
    }
}
