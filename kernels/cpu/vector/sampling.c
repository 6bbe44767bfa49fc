/* sampling.c: drawing tokens from their logits. */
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
        Softmax row = softmax_of(logits, allowed_tokens, draws[d].row, allowed_tokens->temperature);
        int choice = draw_choice(&row, draws[d].key, allowed_tokens->temperature);
        samples[d] = (Sample){token_of(&row, choice), logprob_of(&row, choice)};
    }
}

void ISA(install_sampling)(Device *device) { device->sample = sample; }
