/* Cases for the head, for sampling and for scoring, on free and on constrained rows. */
#include <stdlib.h>

#include "kernels/formulas.h"
#include "tests/kernels/cases.h"
#include "tests/kernels/reference.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

typedef struct {
    int n, vocab;
    int allowed_tokens; /* the most that a constrained row has; 0 for free rows */
    float temperature;
    double shift;       /* added to every logit */
    int width, padding; /* the head's n_in, and its rows beyond the vocabulary */
    Dtype dtype;
    int draws;
    bool truncated; /* each draw has its own temperature, top-k and top-p */
    bool coarse;    /* many logits tie, and some are -infinity */
    bool no_loss, no_kl, masked, supervised, cispo;
    bool mixed;     /* targets differ in their kind of loss, weight and mask */
    bool distilled; /* all are, or some if they are mixed */
    bool peaked;    /* the last choice leaves the others less probability than a float holds */
} Shape;

/* Row r is entries [firsts[r], firsts[r] + counts[r]) of the logits. */
typedef struct {
    AllowedTokens allowed_tokens;
    int32_t *firsts, *counts;
    int32_t *tokens; /* of each entry; -1 in padding */
    int n_entries;
} Rows;

static Rows rows_random(Rig *rig, const Shape *shape) {
    int n = shape->n;
    rig_reserve(rig, (Workload){.max_tokens = shape->draws > n ? shape->draws : n,
                                .max_width = shape->width});
    Rows rows = {.allowed_tokens = {n, shape->vocab, shape->temperature, NULL, NULL}};
    int stride = logits_stride(&rows.allowed_tokens);
    rows.firsts = rig_host(rig, n + 1, sizeof(int32_t));
    rows.counts = rig_host(rig, n, sizeof(int32_t));
    rows.tokens = rig_host(rig, (size_t)n * stride, sizeof(int32_t));
    for (int r = 0; r < n; r++) {
        int32_t *tokens = rows.tokens + rows.firsts[r];
        if (shape->allowed_tokens) {
            const int32_t *order = rig_permutation(rig, shape->vocab);
            rows.counts[r] = r == 0   ? shape->allowed_tokens
                             : r == 1 ? 1
                                      : 1 + rig_below(rig, shape->allowed_tokens);
            for (int i = 0; i < rows.counts[r]; i++) tokens[i] = order[i];
        } else {
            rows.counts[r] = shape->vocab;
            for (int i = 0; i < stride; i++) tokens[i] = i < shape->vocab ? i : -1;
        }
        rows.firsts[r + 1] = rows.firsts[r] + (shape->allowed_tokens ? rows.counts[r] : stride);
    }
    rows.n_entries = rows.firsts[n];
    if (shape->allowed_tokens) {
        rows.allowed_tokens.starts = rig_indices(rig, rows.firsts, n + 1);
        rows.allowed_tokens.ids = rig_indices(rig, rows.tokens, rows.n_entries);
    }
    return rows;
}

/* The padding alternates between NaN and a logit that would beat all others. */
static Tensor logits_random(Rig *rig, const Shape *shape, const Rows *rows) {
    Tensor logits = tensor_output(rig, AS_FLOAT, 1, rows->n_entries);
    for (int i = 0; i < rows->n_entries; i++) {
        double junk = i % 2 ? NAN : 1e4;
        logits.want[i].value = rows->tokens[i] < 0 ? junk : shape->shift + 1.5 * rig_normal(rig);
    }
    tensor_upload(rig, logits);
    return logits;
}

static HostRow host_row(const Rows *rows, Tensor logits, int r) {
    float temperature = rows->allowed_tokens.temperature;
    return (HostRow){logits.want + rows->firsts[r], rows->counts[r],
                     temperature > 0 ? temperature : 1};
}

static void check_head(Rig *rig, const void *data) {
    const Shape *shape = data;
    Rows rows = rows_random(rig, shape);
    rows.allowed_tokens.temperature = 0.6f; /* logits do not depend on it */
    int width = shape->width;
    Tensor weight, hidden = tensor_random(rig, AS_ACT, shape->n, width, 1);
    Matrix head = matrix_random(rig, &weight, shape->vocab + shape->padding, width, shape->dtype,
                                shape->dtype);
    Tensor logits = tensor_output(rig, AS_FLOAT, 1, rows.n_entries);
    Tensor dlogits = tensor_random(rig, AS_ACT, 1, rows.n_entries, 1);
    Tensor dhidden = tensor_output(rig, AS_ACT, shape->n, width);
    for (int i = 0; i < rows.n_entries; i++) {
        logits.want[i] = REAL_JUNK;
        if (rows.tokens[i] < 0) dlogits.want[i].value = 0;
    }
    tensor_upload(rig, dlogits);
    rig->device->head_forward(rig->device, logits.data, hidden.data, &head, &rows.allowed_tokens);
    rig->device->head_backward(rig->device, dhidden.data, dlogits.data, &head,
                               &rows.allowed_tokens);
    Tensor dhead = tensor_random(rig, AS_FLOAT, head.n_out, width, 1);
    rig->device->head_gradient(rig->device, dhead.data, dlogits.data, hidden.data, &head,
                               &rows.allowed_tokens);

    if (!shape->allowed_tokens) { /* constrained rows take their inputs as they are */
        hidden = tensor_as_factor(rig, hidden);
        dlogits = tensor_as_factor(rig, dlogits);
    }
    for (int r = 0; r < shape->n; r++)
        for (int i = rows.firsts[r]; i < rows.firsts[r] + rows.counts[r]; i++) {
            const Real *token = tensor_row(weight, rows.tokens[i]);
            logits.want[i] = real_dot(tensor_row(hidden, r), token, width);
            real_add_row(tensor_row(dhidden, r), dlogits.want[i], token, width);
            real_add_row(tensor_row(dhead, rows.tokens[i]), dlogits.want[i], tensor_row(hidden, r),
                         width);
        }
    tensor_expect(rig, "logits", logits, FP32_ERROR);
    tensor_expect(rig, "dhead", dhead, product_error(rig, 0, 2));
    /* A long product may be summed in parts that are rounded. */
    tensor_expect(rig, "dhidden", dhidden, rounding_error(rig, 1));
}

static Draw *draws_random(Rig *rig, const Shape *shape) {
    Draw *draws = rig_host(rig, shape->draws, sizeof *draws);
    for (int i = 0; i < shape->draws; i++) {
        draws[i].row = i < shape->n ? shape->n - 1 - i : rig_below(rig, shape->n);
        draws[i].key = mix_bits(rig->random + i);
        draws[i].temperature = shape->temperature;
        if (!shape->truncated) continue;
        /* The lengths are coprime, so that all combinations come up. */
        static const float TEMPERATURES[] = {1, 2.5f, 0.6f, 9, 0},
                           TOP_PS[] = {0.5f, 0, 0.9f, 1e-6f, 0.2f, 1, 0.7f};
        const int32_t top_ks[] = {3, 0, 20, 1, 0, shape->vocab / 2, 2, shape->vocab};
        draws[i].temperature = TEMPERATURES[i % COUNT(TEMPERATURES)];
        draws[i].top_p = TOP_PS[i % COUNT(TOP_PS)];
        draws[i].top_k = top_ks[i % COUNT(top_ks)];
    }
    return draws;
}

static const Sample *run_sample(Rig *rig, const Rows *rows, Tensor logits, const Draw *draws,
                                int n) {
    Sample *samples = rig_poisoned(rig, n * sizeof *samples, 16);
    rig->device->sample(rig->device, samples, logits.data, &rows->allowed_tokens,
                        rig_upload(rig, draws, n * sizeof *draws), n);
    return rig_download(rig, samples, n * sizeof *samples);
}

static int place_of(const Rows *rows, int r, int32_t token) {
    for (int i = 0; i < rows->counts[r]; i++)
        if (rows->tokens[rows->firsts[r] + i] == token) return i;
    fail_msg("row %d may not choose token %d", r, token);
    return 0;
}

static int compare_descending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a < b) - (a > b);
}

/* The least logit that top-k and then top-p keep, by sorting. */
static double least_kept(Rig *rig, const HostRow *row, Draw draw) {
    int n = row->n_choices, n_kept = 0;
    double *sorted = rig_host(rig, n, sizeof *sorted), total = 0;
    for (int i = 0; i < n; i++) sorted[i] = row->logits[i].value;
    qsort(sorted, n, sizeof *sorted, compare_descending);
    while (draw.top_k && n > draw.top_k && sorted[n - 1] < sorted[draw.top_k - 1]) n--;
    if (draw.top_p == 0 || draw.top_p == 1) return sorted[n - 1];
    for (int i = 0; i < n; i++) total += exp(sorted[i] / row->temperature);
    for (double sum = 0; n_kept < n && sum <= draw.top_p * total; n_kept++)
        sum += exp(sorted[n_kept] / row->temperature);
    return sorted[n_kept - 1];
}

static void expect_logprob(const HostRow *row, int r, int place, double log_total, float got) {
    double logprob = row->logits[place].value / row->temperature - log_total;
    if (isinf(logprob) ? got != logprob : !(fabs(got - logprob) <= FP32_ERROR * (1 - logprob)))
        fail_msg("row %d has log-probability %.9g, not %.9g", r, got, logprob);
}

static void expect_sample(Rig *rig, const Rows *rows, Tensor logits, Draw draw, Sample sample) {
    HostRow row = host_row(rows, logits, draw.row);
    const int32_t *tokens = rows->tokens + rows->firsts[draw.row];
    bool greedy = draw.temperature == 0;
    row.temperature = greedy ? 1 : draw.temperature;
    double least = least_kept(rig, &row, draw);
    int place = place_of(rows, draw.row, sample.token), best = 0;
    double best_value = -INFINITY, chosen_value = -INFINITY;
    for (int i = 0; i < row.n_choices; i++) {
        if (row.logits[i].value < least) continue;
        double value = row.logits[i].value / row.temperature;
        if (!greedy) value += gumbel_noise(draw.key, tokens[i]);
        if (i == place) chosen_value = value;
        if (value <= best_value) continue;
        best_value = value;
        best = i;
    }
    /* With noise, fp32 may settle a near tie either way. */
    if (place != best && (greedy || best_value - chosen_value > FP32_ERROR))
        fail_msg("row %d chose token %d, not %d", draw.row, sample.token, tokens[best]);
    expect_logprob(&row, draw.row, place, reference_log_total(&row), sample.logprob);
}

static void coarsen(Rig *rig, const Rows *rows, Tensor logits) {
    for (int i = 0; i < rows->n_entries; i++)
        if (rows->tokens[i] >= 0)
            logits.want[i].value = i % 3 == 2 ? -INFINITY : round(logits.want[i].value);
    tensor_upload(rig, logits);
}

static void check_sample(Rig *rig, const void *data) {
    const Shape *shape = data;
    Rows rows = rows_random(rig, shape);
    Tensor logits = logits_random(rig, shape, &rows);
    if (shape->temperature == 0) { /* makes ties for the best */
        for (int i = 0; i < rows.n_entries; i++)
            if (rows.tokens[i] >= 0) logits.want[i].value = fmin(logits.want[i].value, 2);
        tensor_upload(rig, logits);
    }
    if (shape->coarse) coarsen(rig, &rows, logits);
    const Draw *draws = draws_random(rig, shape);
    const Sample *samples = run_sample(rig, &rows, logits, draws, shape->draws);
    for (int i = 0; i < shape->draws; i++) expect_sample(rig, &rows, logits, draws[i], samples[i]);
}

static void expect_listing(Rig *rig, const Rows *rows, Tensor logits, TeacherRequest request,
                           const Sample *listed, int n) {
    HostRow row = host_row(rows, logits, request.row);
    row.temperature = request.temperature > 0 ? request.temperature : 1;
    double least = least_kept(rig, &row, (Draw){.top_k = n}), log_total = reference_log_total(&row);
    int n_ties = n;
    for (int i = 0; i < row.n_choices; i++) n_ties -= row.logits[i].value > least;
    for (int i = 0; i < row.n_choices; i++) {
        if (row.logits[i].value < least || (row.logits[i].value == least && n_ties-- <= 0))
            continue;
        assert_int_equal(listed->token, rows->tokens[rows->firsts[request.row] + i]);
        expect_logprob(&row, request.row, i, log_total, listed++->logprob);
    }
}

/* The requests fill the output from its end, and leave its first place alone. */
static void check_top_logprobs(Rig *rig, const void *data) {
    const Shape *shape = data;
    Rows rows = rows_random(rig, shape);
    Tensor logits = logits_random(rig, shape, &rows);
    if (shape->coarse) coarsen(rig, &rows, logits);
    const Draw *draws = draws_random(rig, shape);
    TeacherRequest *requests = rig_host(rig, shape->draws, sizeof *requests);
    int32_t *counts = rig_host(rig, shape->draws, sizeof *counts), n_places = 1;
    for (int i = shape->draws - 1; i >= 0; n_places += counts[i--]) {
        requests[i] = (TeacherRequest){draws[i].row, n_places, draws[i].temperature};
        counts[i] = rows.counts[draws[i].row];
        if (!shape->allowed_tokens && counts[i] > TEACHER_TOP_K) counts[i] = TEACHER_TOP_K;
    }
    Sample *listed = rig_poisoned(rig, n_places * sizeof *listed, 16);
    rig->device->top_logprobs(rig->device, listed, logits.data, &rows.allowed_tokens,
                              rig_upload(rig, requests, shape->draws * sizeof *requests),
                              shape->draws);
    listed = rig_download(rig, listed, n_places * sizeof *listed);
    assert_true(isnan(listed->logprob));
    for (int i = 0; i < shape->draws; i++)
        expect_listing(rig, &rows, logits, requests[i], listed + requests[i].first, counts[i]);
}

/* Pearson's test of one row of six choices, which does not rely on gumbel_noise being right. */
static void check_distribution(Rig *rig, const void *data) {
    static const double odds[] = {0.3, 0.02, 0.15, 0.4, 0.05, 0.08};
    const double limit = 30; /* exceeded 4 times in 100,000 with five degrees of freedom */
    const Shape *shape = data;
    Rows rows = rows_random(rig, shape);
    assert_int_equal(rows.counts[0], COUNT(odds));
    Tensor logits = logits_random(rig, shape, &rows);
    for (int i = 0; i < COUNT(odds); i++) logits.want[i].value = shape->temperature * log(odds[i]);
    tensor_upload(rig, logits);
    const Sample *samples = run_sample(rig, &rows, logits, draws_random(rig, shape), shape->draws);
    double counts[COUNT(odds)] = {0}, statistic = 0;
    for (int i = 0; i < shape->draws; i++) counts[place_of(&rows, 0, samples[i].token)]++;
    for (int i = 0; i < COUNT(odds); i++)
        statistic += pow(counts[i] - odds[i] * shape->draws, 2) / (odds[i] * shape->draws);
    if (statistic > limit) fail_msg("chi-square is %.1f", statistic);
}

/* Ratios of 1.25 and 0.75 tell clip_low from clip_high, and 4.5 is past the dual clip. The three
 * lists have coprime lengths, so that 30 targets meet every pair of ratio and advantage. */
static const double LOG_RATIOS[] = {0, 0.22, -0.29, 0.5, -0.1, 1.5, 100, -100, 1, -2};
static const float ADVANTAGES[] = {1.3f, -0.8f, 0};
static const double REFERENCE_GAPS[] = {0.3, 0, -0.7, 2.5, 2.7, -30, 100};

static void aim_target(TokenTarget *target, TokenScore *reference, const HostRow *row, int t) {
    double logprob = row->logits[target->choice].value / row->temperature;
    logprob -= reference_log_total(row);
    target->advantage = ADVANTAGES[t % COUNT(ADVANTAGES)];
    target->behaviour_logprob = (float)(logprob - LOG_RATIOS[t % COUNT(LOG_RATIOS)]);
    reference->logprob = (float)(logprob + REFERENCE_GAPS[t % COUNT(REFERENCE_GAPS)]);
}

static void choose_loss(Rig *rig, TokenTarget *target, const Shape *shape) {
    static const float WEIGHTS[] = {1, 0.25f, 1.7f, 0};
    target->loss = shape->mixed        ? (LossKind)rig_below(rig, N_LOSS_KINDS)
                   : shape->supervised ? LOSS_CROSS_ENTROPY
                   : shape->cispo      ? LOSS_CISPO
                                       : LOSS_POLICY_GRADIENT;
    if (target->loss == LOSS_DISTILLATION && !shape->distilled) target->loss = LOSS_CROSS_ENTROPY;
    if (shape->distilled && !shape->mixed) target->loss = LOSS_DISTILLATION;
    target->weight = shape->mixed ? WEIGHTS[rig_below(rig, COUNT(WEIGHTS))] : 1;
    target->bonus_scale = shape->mixed ? WEIGHTS[rig_below(rig, COUNT(WEIGHTS))] : 1;
    target->min_logprob = shape->masked || (shape->mixed && rig_below(rig, 2)) ? -5 : -INFINITY;
}

/* Lists `n` choices at random, always with the row's last. An odd target's teacher is nearly the
 * student, so that their terms cancel. Another's rules some choices out, and at times the bucket.
 */
static Teacher teacher_random(Rig *rig, TeacherChoice *teachers, int first, int n,
                              const HostRow *row, int t) {
    TeacherChoice *listed = teachers + first;
    double *logits = rig_host(rig, n, sizeof *logits), total = 0, rest = 0;
    for (int i = 0, n_taken = 0; i < row->n_choices; i++) {
        int n_left = row->n_choices - 1 - i;
        bool is_listed = n_left == 0 || rig_below(rig, n_left) < n - 1 - n_taken;
        double logit = t % 2 ? row->logits[i].value / row->temperature + 0.01 * rig_normal(rig)
                             : 2 * rig_normal(rig);
        if (t % 2 == 0 && n_left && (is_listed ? i % 5 == 0 : t % 6 == 0)) logit = -INFINITY;
        total += exp(logit);
        if (!is_listed) {
            rest += exp(logit);
            continue;
        }
        logits[n_taken] = logit;
        listed[n_taken++].choice = i;
    }
    for (int i = 0; i < n; i++) listed[i].logprob = (float)(logits[i] - log(total));
    return (Teacher){first, n, (float)log(rest / total)};
}

static void check_score(Rig *rig, const void *data) {
    enum { FIRST_TARGET = 5 };
    const Shape *shape = data;
    Rows rows = rows_random(rig, shape);
    Tensor logits = logits_random(rig, shape, &rows);
    for (int r = 0; shape->peaked && r < shape->n; r++)
        logits.want[rows.firsts[r] + rows.counts[r] - 1].value = 110;
    if (shape->peaked) tensor_upload(rig, logits);
    int32_t *starts = rig_host(rig, shape->n + 1, sizeof *starts);
    starts[0] = FIRST_TARGET;
    for (int r = 0; r < shape->n; r++) starts[r + 1] = starts[r] + (r == 2 ? 300 : 1 + r % 3);
    int n_targets = starts[shape->n];
    TokenTarget *items = rig_host(rig, n_targets, sizeof *items);
    TokenScore *references = rig_host(rig, n_targets, sizeof *references);
    int max_listed = count_listed(shape->allowed_tokens, shape->vocab);
    size_t n_listed = (size_t)n_targets * max_listed;
    TeacherChoice *teachers = rig_host(rig, n_listed, sizeof *teachers);
    Tensor scores = tensor_output(rig, AS_FLOAT, n_targets, SCORE_WIDTH);
    Tensor dlogits = tensor_output(rig, AS_ACT, 1, rows.n_entries);
    Objective loss = {.clip_low = 0.2f,
                      .clip_high = 0.3f,
                      .dual_clip = 3,
                      .kl_weight = 0.25f,
                      .entropy_weight = 0.15f,
                      .scale = 0.37f};
    const Objective *objective = shape->no_loss ? NULL : &loss;

    for (int i = 0; i < FIRST_TARGET * SCORE_WIDTH; i++) scores.want[i] = REAL_UNTOUCHED;
    for (int r = 0; r < shape->n; r++) {
        HostRow row = host_row(&rows, logits, r);
        for (int t = starts[r]; t < starts[r + 1]; t++) {
            items[t].choice = t % 4 ? rig_below(rig, row.n_choices) : row.n_choices - 1;
            choose_loss(rig, &items[t], shape);
            aim_target(&items[t], &references[t], &row, t);
            if (items[t].loss == LOSS_DISTILLATION)
                items[t].teacher =
                    teacher_random(rig, teachers, t * max_listed,
                                   shape->allowed_tokens ? row.n_choices : max_listed, &row, t);
            reference_score(tensor_row(scores, t), dlogits.want + rows.firsts[r], &row, &items[t],
                            shape->no_kl ? NULL : &references[t], teachers, objective);
        }
    }
    TokenTargets targets = {rig_indices(rig, starts, shape->n + 1),
                            rig_upload(rig, items, n_targets * sizeof *items), NULL, NULL};
    if (shape->distilled) targets.teachers = rig_upload(rig, teachers, n_listed * sizeof *teachers);
    if (objective && !shape->no_kl)
        targets.reference = rig_upload(rig, references, n_targets * sizeof *references);
    rig->device->score(rig->device, scores.data, objective ? dlogits.data : NULL, logits.data,
                       &rows.allowed_tokens, &targets, objective);
    tensor_expect(rig, "scores", scores, FP32_ERROR);
    /* A row's targets may be added to a gradient that is already rounded. */
    if (objective) tensor_expect(rig, "dlogits", dlogits, rounding_error(rig, 1));
}

const Case choice_cases[] = {
    CASE(ON_ALL, head, .n = 1, .vocab = 1, .width = 8),
    CASE(ON_ALL, head, .n = 9, .vocab = 101, .width = 72, .dtype = DTYPE_F16),
    CASE(ON_ALL, head, .n = 67, .vocab = 128, .width = 40, .dtype = DTYPE_BF16),
    CASE(ON_ALL, head, .n = 5, .vocab = 1003, .width = 136, .padding = 149),
    CASE(ON_ALL, head, .n = 3, .vocab = 67, .width = 24, .padding = 2, .dtype = DTYPE_BF16),
    CASE(ON_ALL, head, .n = 1, .vocab = 9, .allowed_tokens = 1, .width = 8),
    CASE(ON_ALL, head, .n = 37, .vocab = 301, .allowed_tokens = 11, .width = 72,
         .dtype = DTYPE_F16),
    CASE(ON_ALL, head, .n = 4, .vocab = 333, .allowed_tokens = 300, .width = 264,
         .dtype = DTYPE_BF16),
    CASE(ON_ALL, head, .n = 3, .vocab = 50, .allowed_tokens = 5, .width = 2568, .padding = 14),
    CASE(ON_CPU, head, .n = 3, .vocab = 3203, .width = 56, .padding = 30),
    CASE(ON_GPU, head, .n = 33, .vocab = 151665, .width = 128, .padding = 271),
    CASE(ON_GPU, head, .n = 130, .vocab = 2001, .width = 2560, .dtype = DTYPE_BF16),
    CASE(ON_ALL, sample, .n = 1, .vocab = 1, .temperature = 1, .draws = 1),
    CASE(ON_ALL, sample, .n = 7, .vocab = 101, .temperature = 0.6f, .draws = 40),
    CASE(ON_ALL, sample, .n = 3, .vocab = 5003, .temperature = 1, .shift = 100, .draws = 9),
    CASE(ON_ALL, sample, .n = 5, .vocab = 2051, .temperature = 0, .draws = 6),
    CASE(ON_ALL, sample, .n = 9, .vocab = 999, .allowed_tokens = 7, .temperature = 0.6f,
         .draws = 40),
    CASE(ON_ALL, sample, .n = 4, .vocab = 1500, .allowed_tokens = 1100, .temperature = 1,
         .draws = 9),
    CASE(ON_ALL, sample, .n = 3, .vocab = 4000, .allowed_tokens = 3000, .temperature = 0.9f,
         .draws = 120),
    CASE(ON_ALL, sample, .n = 6, .vocab = 999, .allowed_tokens = 300, .temperature = 0, .draws = 6),
    CASE(ON_ALL, sample, .n = 2, .vocab = 151665, .temperature = 1, .draws = 3),
    CASE(ON_ALL, sample, .truncated = true, .n = 7, .vocab = 41, .draws = 280),
    CASE(ON_ALL, sample, .truncated = true, .n = 5, .vocab = 101, .coarse = true, .draws = 140),
    CASE(ON_ALL, sample, .truncated = true, .n = 3, .vocab = 1003, .shift = -100, .draws = 40),
    CASE(ON_ALL, sample, .truncated = true, .n = 9, .vocab = 999, .allowed_tokens = 30,
         .draws = 140),
    CASE(ON_ALL, sample, .truncated = true, .n = 2, .vocab = 9001, .shift = 30, .draws = 3),
    CASE(ON_HARDWARE, sample, .truncated = true, .n = 2, .vocab = 151665, .draws = 8),
    CASE(ON_ALL, top_logprobs, .n = 2, .vocab = 7, .temperature = 1, .draws = 2),
    CASE(ON_ALL, top_logprobs, .n = 3, .vocab = 33, .truncated = true, .draws = 7),
    CASE(ON_ALL, top_logprobs, .n = 3, .vocab = 41, .coarse = true, .draws = 3),
    /* These have their last places among the ties of 0 and -0. */
    CASE(ON_ALL, top_logprobs, .n = 4, .vocab = 97, .temperature = 1, .coarse = true, .draws = 4),
    CASE(ON_ALL, top_logprobs, .n = 5, .vocab = 203, .temperature = 1, .coarse = true, .draws = 5),
    CASE(ON_ALL, top_logprobs, .n = 2, .vocab = 9001, .temperature = 0.6f, .shift = -100,
         .draws = 2),
    CASE(ON_ALL, top_logprobs, .n = 4, .vocab = 999, .allowed_tokens = 150, .truncated = true,
         .draws = 9),
    CASE(ON_HARDWARE, top_logprobs, .n = 2, .vocab = 151665, .temperature = 1, .draws = 3),
    CASE(ON_ALL, distribution, .n = 1, .vocab = 6, .temperature = 0.6f, .draws = 600),
    CASE(ON_HARDWARE, distribution, .n = 1, .vocab = 6, .temperature = 1, .draws = 100000),
    CASE(ON_HARDWARE, distribution, .n = 1, .vocab = 9999, .allowed_tokens = 6, .temperature = 0.6f,
         .draws = 100000),
    CASE(ON_ALL, score, .n = 1, .vocab = 1, .temperature = 1),
    CASE(ON_ALL, score, .n = 40, .vocab = 101, .temperature = 0.6f),
    CASE(ON_ALL, score, .n = 20, .vocab = 64, .temperature = 1, .no_kl = true, .masked = true),
    CASE(ON_ALL, score, .n = 9, .vocab = 64, .temperature = 1, .no_kl = true, .supervised = true),
    CASE(ON_ALL, score, .n = 20, .vocab = 64, .temperature = 0.6f, .masked = true, .cispo = true),
    CASE(ON_ALL, score, .n = 2, .vocab = 5003, .temperature = 1, .shift = 100),
    CASE(ON_ALL, score, .n = 7, .vocab = 333, .temperature = 0.6f, .no_loss = true),
    CASE(ON_ALL, score, .n = 40, .vocab = 999, .allowed_tokens = 9, .temperature = 0.6f,
         .masked = true),
    CASE(ON_ALL, score, .n = 2, .vocab = 1500, .allowed_tokens = 1100, .temperature = 1,
         .shift = -100),
    CASE(ON_ALL, score, .n = 9, .vocab = 99, .allowed_tokens = 40, .temperature = 1,
         .no_loss = true),
    CASE(ON_ALL, score, .n = 40, .vocab = 101, .temperature = 0.6f, .mixed = true),
    CASE(ON_ALL, score, .n = 20, .vocab = 999, .allowed_tokens = 9, .temperature = 1,
         .mixed = true),
    CASE(ON_ALL, score, .n = 2, .vocab = 151665, .temperature = 1),
    CASE(ON_ALL, score, .distilled = true, .n = 2, .vocab = 7, .temperature = 1),
    CASE(ON_ALL, score, .distilled = true, .n = 9, .vocab = 33, .temperature = 1),
    CASE(ON_ALL, score, .distilled = true, .n = 2, .vocab = 9001, .temperature = 0.6f,
         .shift = 100),
    CASE(ON_ALL, score, .distilled = true, .n = 2, .vocab = 301, .temperature = 1, .peaked = true),
    CASE(ON_ALL, score, .distilled = true, .n = 2, .vocab = 999, .allowed_tokens = 600,
         .temperature = 1),
    CASE(ON_ALL, score, .distilled = true, .n = 20, .vocab = 101, .temperature = 0.6f,
         .mixed = true),
    CASE(ON_ALL, score, .distilled = true, .n = 20, .vocab = 999, .allowed_tokens = 9,
         .temperature = 1, .mixed = true),
    CASE(ON_HARDWARE, score, .distilled = true, .n = 2, .vocab = 151665, .temperature = 1),
    {0},
};
