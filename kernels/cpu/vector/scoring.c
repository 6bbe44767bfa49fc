/* scoring.c: sampling and scoring tokens from their logits. */
#include "kernels/cpu/vector/arithmetic.h"
#include "kernels/cpu/vector/operations.h"
#include "kernels/formulas.h"

/* One row's probabilities. */
typedef struct {
    size_t offset; /* of the row, in `logits` and `dlogits` */
    int n_choices;
    const float *logits;
    const int32_t *ids; /* NULL for a free row */
    float inverse_temperature, max_logit;
    float log_sum; /* of the exponentials of the shifted logits */
    float entropy;
} Softmax;

/* (logit - max_logit) / temperature for choices from `first` on. Lanes past the row's end, and
 * hopeless choices, get a finite value whose exponential is 0. */
ALWAYS_INLINE Vec shifted_logits(const Softmax *row, int first) {
    const float lowest = 2 * EXP_MIN;
    int left = row->n_choices - first;
    Vec shifted =
        (vec_load_n(row->logits + first, left) - row->max_logit) * row->inverse_temperature;
    return vec_keep(vec_max(vec_of(lowest), shifted), left, lowest);
}

static Softmax softmax_of(const float *logits, const AllowedTokens *allowed_tokens, int r) {
    Softmax row = {.offset = (size_t)r * logits_stride(allowed_tokens),
                   .n_choices = allowed_tokens->n_vocab};
    if (allowed_tokens->ids) {
        row.offset = allowed_tokens->starts[r];
        row.n_choices = allowed_tokens->starts[r + 1] - allowed_tokens->starts[r];
        row.ids = allowed_tokens->ids + row.offset;
    }
    row.logits = logits + row.offset;
    row.inverse_temperature =
        allowed_tokens->temperature > 0.0f ? 1.0f / allowed_tokens->temperature : 1.0f;
    row.max_logit = floats_max(row.logits, row.n_choices);

    /* Short runs add up in fp32 and the runs in fp64, or a vocabulary's tail would be lost. */
    enum { RUN = 32 * LANES };
    double sum = 0.0, moment = 0.0;
    for (int first = 0; first < row.n_choices; first += RUN) {
        Vec sums = {0}, moments = {0};
        for (int i = first; i < min_int(first + RUN, row.n_choices); i += LANES) {
            Vec shifted = shifted_logits(&row, i), weight = vec_exp(shifted);
            sums += weight;
            moments = vec_fma(weight, shifted, moments);
        }
        sum += vec_sum(sums);
        moment += vec_sum(moments);
    }
    row.log_sum = (float)log(sum);
    row.entropy = (float)(row.log_sum - moment / sum);
    return row;
}

static float logprob_of(const Softmax *row, int choice) {
    return (row->logits[choice] - row->max_logit) * row->inverse_temperature - row->log_sum;
}

static int32_t token_of(const Softmax *row, int choice) {
    return row->ids ? row->ids[choice] : choice;
}

static int choices_team(Device *device, const AllowedTokens *allowed_tokens, int n_rows) {
    enum { ROW_CYCLES = 300 };
    int width = allowed_tokens->ids
                    ? allowed_tokens->starts[allowed_tokens->n_rows] / allowed_tokens->n_rows
                    : allowed_tokens->n_vocab;
    return cpu_team(device, (size_t)n_rows * (ROW_CYCLES + 2 * width));
}

static int likeliest_choice(const Softmax *row) {
    for (int i = 0; i < row->n_choices; i++)
        if (row->logits[i] == row->max_logit) return i;
    return 0;
}

/* A draw in progress. */
typedef struct {
    const Softmax *row;
    uint64_t key;
    float temperature;
    int leader;
    float best; /* the leader's noisy logit */
} Race;

static void race_enter(Race *race, int choice) {
    float noisy = race->row->logits[choice] / race->temperature +
                  gumbel_noise(race->key, token_of(race->row, choice));
    if (noisy > race->best || (noisy == race->best && choice < race->leader)) {
        race->best = noisy;
        race->leader = choice;
    }
}

/* Enters those of LANES tokens of a free row that might lead. The noise is below -log(u), so a
 * token that trails by `gap` needs u < exp(-gap); few do, and only they cost logarithms. */
static void race_enter_hopefuls(Race *race, int first) {
    int n = min_int(LANES, race->row->n_choices - first);
    float rounding_margin = 0.01f + fabsf(race->best) * 0x1p-20f;
    Vec logits = vec_keep(vec_load_n(race->row->logits + first, n), n, -INFINITY);
    Vec gap = (race->best - rounding_margin) - logits / race->temperature;
    if (!vec_any_less(gap, vec_of(GUMBEL_MAX))) return;

    float below_u[LANES];
#pragma omp simd
    for (int i = 0; i < LANES; i++)
        below_u[i] = (float)(int32_t)(gumbel_bits(race->key, first + i) >> 8) * 0x1p-24f;
    Vec needed = vec_exp(-gap);
    if (!vec_any_less(vec_load(below_u), needed)) return;
    for (int i = 0; i < n; i++)
        if (below_u[i] < needed[i]) race_enter(race, first + i);
}

static int draw_choice(const Softmax *row, uint64_t key, float temperature) {
    int likeliest = likeliest_choice(row);
    if (temperature == 0.0f) return likeliest;
    Race race = {row, key, temperature, likeliest, -INFINITY};
    if (row->ids) {
        for (int i = 0; i < row->n_choices; i++) race_enter(&race, i);
    } else {
        race_enter(&race, likeliest);
        for (int i = 0; i < row->n_choices; i += LANES) race_enter_hopefuls(&race, i);
    }
    return race.leader;
}

static void sample(Device *device, Sample *samples, const float *logits,
                   const AllowedTokens *allowed_tokens, const Draw *draws, int n_draws) {
#pragma omp parallel for num_threads(choices_team(device, allowed_tokens, n_draws))
    for (int d = 0; d < n_draws; d++) {
        Softmax row = softmax_of(logits, allowed_tokens, draws[d].row);
        int choice = draw_choice(&row, draws[d].key, allowed_tokens->temperature);
        samples[d] = (Sample){token_of(&row, choice), logprob_of(&row, choice)};
    }
}

/* Completes scores[t], and returns the derivative of its loss by its log-probability. */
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
    float total_slope = 0.0f, entropy_weight = objective->entropy_weight * (float)(end - first);
    for (int t = first; t < end; t++) total_slope += target_loss(scores, targets, t, objective);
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
        Softmax row = softmax_of(logits, allowed_tokens, r);
        for (int t = targets->starts[r]; t < targets->starts[r + 1]; t++)
            scores[t] = (TokenScore){.logprob = logprob_of(&row, targets->items[t].choice),
                                     .entropy = row.entropy};
        if (!objective) continue;
        float *gradient = (float *)dlogits + row.offset;
        row_gradient(gradient, scores, &row, targets, r, objective);
        memset(gradient + row.n_choices, 0, n_padding * sizeof *gradient);
    }
}

void ISA(install_choices)(Device *device) {
    device->sample = sample;
    device->score = score;
}
