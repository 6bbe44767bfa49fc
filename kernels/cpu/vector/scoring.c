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
    for (int t = first; t < end; t++)
        dlogits[targets->items[t].choice] += target_loss(scores, targets, t, objective) * scale;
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
