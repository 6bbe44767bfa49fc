/* scoring.c: the log-probabilities of given tokens, their loss and its gradient. */
#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/softmax.h"
#include "kernels/formulas.h"

/* Completes scores[t], and returns the derivative of its weighted loss by its log-probability. */
static float target_loss(TokenScore *scores, const TokenTargets *targets, int t,
                         const Objective *objective) {
    const TokenScore *reference = targets->reference ? &targets->reference[t] : NULL;
    return token_loss(&scores[t], &targets->items[t], reference, objective);
}

/* A teacher's bucket is the gaps around its listed choices. Gap i ends at listed choice i, and the
 * last at the row's end. */
typedef struct {
    int first, n;
} Gap;

static Gap gap_at(const Softmax *row, const TeacherChoice *listed, int n_listed, int i) {
    int first = i ? listed[i - 1].choice + 1 : 0;
    return (Gap){first, (i < n_listed ? listed[i].choice : row->n_choices) - first};
}

/* Summed over the gaps, since 1 less the listed choices' probability may be all rounding. */
static float bucket_logprob(const Softmax *row, const TeacherChoice *listed, int n_listed) {
    if (n_listed == row->n_choices) return 0.0f;
    double total = -INFINITY;
    for (int i = 0; i <= n_listed; i++) {
        Gap gap = gap_at(row, listed, n_listed, i);
        if (gap.n == 0) continue;
        Softmax part = softmax_over(row->logits + gap.first, gap.n, row->inverse_temperature);
        double own = (part.max_logit - row->max_logit) * row->inverse_temperature + part.log_sum;
        total = fmax(total, own) + log1p(exp(-fabs(total - own)));
    }
    return (float)(total - row->log_sum);
}

/* Completes a distilled target's score, and adds `slope` times its soft labels to `dlogits`. */
static void distil(float *dlogits, TokenScore *score, const Softmax *row,
                   const TeacherChoice *teachers, Teacher teacher, float slope) {
    const TeacherChoice *listed = teachers + teacher.first;
    score->rest_logprob = bucket_logprob(row, listed, teacher.n_listed);
    score->loss = distillation_term(teacher.rest_logprob, score->rest_logprob);
    for (int i = 0; i < teacher.n_listed; i++) {
        score->loss += distillation_term(listed[i].logprob, logprob_of(row, listed[i].choice));
        dlogits[listed[i].choice] += slope * expf(listed[i].logprob);
    }
    float shift = teacher.rest_logprob - score->rest_logprob - row->log_sum;
    for (int i = 0; i <= teacher.n_listed; i++) {
        Gap gap = gap_at(row, listed, teacher.n_listed, i);
        for (int j = gap.first, left = gap.n; left > 0; j += LANES, left -= LANES) {
            Vec z = (vec_load_n(row->logits + j, left) - row->max_logit) * row->inverse_temperature;
            Vec sum = vec_fma(vec_exp(z + shift), vec_of(slope), vec_load_n(dlogits + j, left));
            vec_store_n(dlogits + j, sum, left);
        }
    }
}

/* With z the logits over the temperature, d logprob[c] / d z[j] = [j = c] - p[j], and
 * d entropy / d z[j] = -p[j] (log p[j] + entropy). */
static void row_gradient(float *dlogits, TokenScore *scores, const Softmax *row,
                         const TokenTargets *targets, int r, const Objective *objective) {
    int first = targets->starts[r], end = targets->starts[r + 1];
    float scale = objective->scale * row->inverse_temperature;
    float total_slope = 0.0f, bonus_weight = 0.0f;
    for (int t = first; t < end; t++) {
        total_slope += target_loss(scores, targets, t, objective);
        bonus_weight += token_bonus_weight(&targets->items[t]);
    }
    float entropy_weight = objective->entropy_weight * bonus_weight;
    for (int i = 0; i < row->n_choices; i += LANES) {
        Vec logprob = shifted_logits(row, i) - row->log_sum;
        Vec slope = (logprob + row->entropy) * entropy_weight - total_slope;
        vec_store_n(dlogits + i, vec_exp(logprob) * slope * scale, row->n_choices - i);
    }
    for (int t = first; t < end; t++) {
        const TokenTarget *target = &targets->items[t];
        float slope = target_loss(scores, targets, t, objective) * scale;
        if (target->loss == LOSS_DISTILLATION)
            distil(dlogits, &scores[t], row, targets->teachers, target->teacher, slope);
        else
            dlogits[target->choice] += slope;
    }
}

static void score(Device *device, TokenScore *scores, Act *dlogits, const float *logits,
                  const AllowedTokens *allowed_tokens, const TokenTargets *targets,
                  const Objective *objective) {
    size_t n_padding =
        allowed_tokens->ids ? 0 : logits_stride(allowed_tokens) - allowed_tokens->n_vocab;
#pragma omp parallel for num_threads(choices_team(device, allowed_tokens, allowed_tokens->n_rows))
    for (int r = 0; r < allowed_tokens->n_rows; r++) {
        Softmax row = softmax_of(logits, allowed_tokens, r, allowed_tokens->temperature);
        for (int t = targets->starts[r]; t < targets->starts[r + 1]; t++)
            scores[t] = (TokenScore){.logprob = logprob_of(&row, targets->items[t].choice),
                                     .entropy = row.entropy};
        if (!objective) continue;
        float *gradient = (float *)dlogits + row.offset;
        row_gradient(gradient, scores, &row, targets, r, objective);
        memset(gradient + row.n_choices, 0, n_padding * sizeof *gradient);
    }
}

void ISA(install_scoring)(Device *device) { device->score = score; }
