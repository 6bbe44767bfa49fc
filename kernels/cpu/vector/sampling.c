/* sampling.c: drawing tokens from their logits, by Gumbel-max, with top-k and top-p.
 *
 * Nothing is sorted. Top-k finds its cutoff by bisection. Top-p rejects: while the winner lies
 * outside the nucleus, so does all that is no likelier, and the draw is repeated among the rest
 * with the same noise. The last winner is thus the nucleus's own, after about 1 + ln(1 / p) rounds.
 */
#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/softmax.h"
#include "kernels/formulas.h"

static int32_t token_of(const Softmax *row, int choice) {
    return row->ids ? row->ids[choice] : choice;
}

static int likeliest_choice(const Softmax *row) {
    for (int i = 0; i < row->n_choices; i++)
        if (row->logits[i] == row->max_logit) return i;
    return 0;
}

/* The logits from choice `first` on, with -infinity beyond the last. */
ALWAYS_INLINE Vec load_logits(const Softmax *row, int first) {
    int left = row->n_choices - first;
    return vec_keep(vec_load_n(row->logits + first, left), left, -INFINITY);
}

/* The argmax so far of logit / temperature + noise, over logits above `cutoff`. */
typedef struct {
    const Softmax *row;
    const Draw *draw;
    float cutoff;
    int choice;
    float best; /* its noisy logit */
} Argmax;

static void consider(Argmax *argmax, int choice) {
    float logit = argmax->row->logits[choice];
    if (logit <= argmax->cutoff) return;
    float noisy = logit / argmax->draw->temperature +
                  gumbel_noise(argmax->draw->key, token_of(argmax->row, choice));
    if (noisy > argmax->best || (noisy == argmax->best && choice < argmax->choice)) {
        argmax->best = noisy;
        argmax->choice = choice;
    }
}

/* Considers those of LANES tokens of a free row that might win. The noise is below -log(u), so a
 * token that trails by `gap` needs u < exp(-gap); few do, and only they cost logarithms. */
static void consider_lanes(Argmax *argmax, int first) {
    float rounding_margin = 0.01f + fabsf(argmax->best) * 0x1p-20f;
    Vec gap = (argmax->best - rounding_margin) -
              load_logits(argmax->row, first) / argmax->draw->temperature;
    if (!vec_any_less(gap, vec_of(GUMBEL_MAX))) return;

    uint64_t key = argmax->draw->key;
    float below_u[LANES];
#pragma omp simd
    for (int i = 0; i < LANES; i++)
        below_u[i] = (float)(int32_t)(gumbel_bits(key, first + i) >> 8) * 0x1p-24f;
    Vec needed = vec_exp(-gap);
    if (!vec_any_less(vec_load(below_u), needed)) return;
    for (int i = 0; i < min_int(LANES, argmax->row->n_choices - first); i++)
        if (below_u[i] < needed[i]) consider(argmax, first + i);
}

static int draw_above(const Softmax *row, const Draw *draw, float cutoff) {
    Argmax argmax = {row, draw, cutoff, likeliest_choice(row), -INFINITY};
    if (row->ids) {
        for (int i = 0; i < row->n_choices; i++) consider(&argmax, i);
    } else {
        consider(&argmax, argmax.choice);
        for (int i = 0; i < row->n_choices; i += LANES) consider_lanes(&argmax, i);
    }
    return argmax.choice;
}

static int count_above(const Softmax *row, float cutoff) {
    VecMask counts = {0};
    for (int i = 0; i < row->n_choices; i += LANES) counts -= load_logits(row, i) > cutoff;
    int count = 0;
    for (int i = 0; i < LANES; i++) count += counts[i];
    return count;
}

/* The probability of the logits above `cutoff`, not normalised. */
static double mass_above(const Softmax *row, float cutoff) {
    double mass = 0;
    for (int i = 0; i < row->n_choices; i += LANES) {
        Vec logits = load_logits(row, i);
        if (vec_any_less(vec_of(cutoff), logits))
            mass +=
                vec_sum(vec_select(logits > cutoff, vec_exp(shifted_logits(row, i)), vec_of(0)));
    }
    return mass;
}

/* The logits above it are the k greatest, and those that tie with them. */
static float top_k_cutoff(const Softmax *row, int k) {
    uint32_t rank = 0;
    for (int bit = 31, count = 0; bit >= 0 && count != k; bit--) {
        count = count_above(row, float_of_rank(rank | 1U << bit));
        if (count >= k) rank |= 1U << bit;
    }
    return fmaxf(float_of_rank(rank), -INFINITY); /* never NaN */
}

static int draw_choice(const Softmax *row, const Draw *draw) {
    if (draw->temperature == 0.0f) return likeliest_choice(row);
    float cutoff = has_top_k(draw, row->n_choices) ? top_k_cutoff(row, draw->top_k) : -INFINITY;
    int choice = draw_above(row, draw, cutoff);
    if (!has_top_p(draw)) return choice;
    double limit = draw->top_p * mass_above(row, cutoff);
    while (mass_above(row, row->logits[choice]) > limit)
        choice = draw_above(row, draw, row->logits[choice]);
    return choice;
}

static void sample(Device *device, Sample *samples, const float *logits,
                   const AllowedTokens *allowed_tokens, const Draw *draws, int n_draws) {
#pragma omp parallel for num_threads(choices_team(device, allowed_tokens, n_draws))
    for (int d = 0; d < n_draws; d++) {
        Softmax row = softmax_of(logits, allowed_tokens, draws[d].row, draws[d].temperature);
        int choice = draw_choice(&row, &draws[d]);
        samples[d] = (Sample){token_of(&row, choice), logprob_of(&row, choice)};
    }
}

/* The place of the least likely, the last on ties. */
static int find_weakest(const Softmax *row, const Sample *listed, int n) {
    int weakest = 0;
    for (int i = 1; i < n; i++)
        if (row->logits[listed[i].token] <= row->logits[listed[weakest].token]) weakest = i;
    return weakest;
}

/* Sets the tokens to a free row's `n` likeliest. Each newcomer joins at the end, so ids ascend. */
static void select_likeliest(Sample *listed, const Softmax *row, int n) {
    for (int i = 0; i < n; i++) listed[i].token = i;
    int weakest = find_weakest(row, listed, n);
    for (int first = n; first < row->n_choices; first += LANES) {
        if (!vec_any_less(vec_of(row->logits[listed[weakest].token]), load_logits(row, first)))
            continue;
        for (int i = first; i < min_int(first + LANES, row->n_choices); i++) {
            if (row->logits[i] <= row->logits[listed[weakest].token]) continue;
            memmove(listed + weakest, listed + weakest + 1, (n - 1 - weakest) * sizeof *listed);
            listed[n - 1].token = i;
            weakest = find_weakest(row, listed, n);
        }
    }
}

static void top_logprobs(Device *device, Sample *listed, const float *logits,
                         const AllowedTokens *allowed_tokens, const TeacherRequest *requests,
                         int n_requests) {
#pragma omp parallel for num_threads(choices_team(device, allowed_tokens, n_requests))
    for (int l = 0; l < n_requests; l++) {
        Softmax row = softmax_of(logits, allowed_tokens, requests[l].row, requests[l].temperature);
        Sample *own = listed + requests[l].first;
        int n = count_listed(row.ids ? row.n_choices : 0, allowed_tokens->n_vocab);
        if (!row.ids) select_likeliest(own, &row, n);
        for (int i = 0; i < n; i++) {
            int choice = row.ids ? i : own[i].token;
            own[i] = (Sample){token_of(&row, choice), logprob_of(&row, choice)};
        }
    }
}

void ISA(install_sampling)(Device *device) {
    device->sample = sample;
    device->top_logprobs = top_logprobs;
}
