/* Cases for the CPU's promise that a row's bits depend on nothing but that row's own inputs.
 * The runner checks its promise about thread counts, on every case. */
#include "tests/kernels/cases.h"
#include "tests/kernels/tensor.h"

enum { N_VOCAB = 203 };

typedef struct {
    int n;
    Dtype dtype;
    Heads heads;
    int trunk, allowed_tokens;
} Shape;

/* Operands for every forward operation on rows, of which `x` [n, width] is the input. */
typedef struct {
    Device *device;
    Tensor x;
    Linear linear; /* [width, width] */
    Lora lora;
    Act *lora_hidden;
    Matrix head;
    Norm norm;
    Rope rope;
    const int32_t *positions;
} Operands;

typedef void RowOperation(const Operands *, void *y, int first, int n);

static const Act *input_row(const Operands *o, int row) {
    return act_at(o->device, o->x.data, (size_t)row * o->x.width);
}

static void linear(const Operands *o, void *y, int first, int n) {
    const Act *x = input_row(o, first);
    o->device->linear_forward(o->device, y, o->lora_hidden, x, x, &o->linear, &o->lora, n);
}

static void rmsnorm(const Operands *o, void *y, int first, int n) {
    o->device->rmsnorm_forward(o->device, y, input_row(o, first), &o->norm, n);
}

static void layernorm(const Operands *o, void *y, int first, int n) {
    o->device->layernorm_forward(o->device, y, input_row(o, first), &o->norm, n);
}

static void swiglu(const Operands *o, void *y, int first, int n) {
    o->device->swiglu_forward(o->device, y, input_row(o, first), n, o->x.width / 2);
}

static void rope(const Operands *o, void *y, int first, int n) {
    o->device->rope_forward(o->device, y, input_row(o, first), o->positions + first, &o->rope, n);
}

static void head(const Operands *o, void *y, int first, int n) {
    AllowedTokens allowed_tokens = {.n_rows = n, .n_vocab = N_VOCAB, .temperature = 1};
    o->device->head_forward(o->device, y, input_row(o, first), &o->head, &allowed_tokens);
}

/* Compares the first `n_compared` of each row's `stride` results, between the whole batch and
 * batches of 1, 2, 3 and so on. */
static void expect_invariant(Rig *rig, const Operands *o, RowOperation *operation, int stride,
                             int n_compared) {
    int n = o->x.n_rows;
    size_t n_bytes = (size_t)n * stride * sizeof(float);
    float *whole = rig_poisoned(rig, n_bytes, 16), *pieces = rig_poisoned(rig, n_bytes, 16);
    operation(o, whole, 0, n);
    for (int first = 0, size = 1; first < n; first += size++)
        operation(o, pieces + (size_t)first * stride, first, size < n - first ? size : n - first);
    size_t row_bytes = n_compared * sizeof(float); /* junk in the padding stays out of the digest */
    for (size_t at = 0; at < (size_t)n * stride; at += stride) {
        const float *row = rig_download(rig, whole + at, row_bytes);
        for (int i = 0; i < n_compared; i++) assert_true(isfinite(row[i]));
        assert_memory_equal(row, rig_download(rig, pieces + at, row_bytes), row_bytes);
    }
}

static void check_any_batch(Rig *rig, const void *data) {
    const Shape *shape = data;
    int n = shape->n, width = heads_qkv_width(shape->heads);
    Lora lora = {width, width, 5, 2, {width - 24, 24}, .scale = 0.7f};
    rig_reserve(rig, (Workload){n, 1, 1, width, .max_rank = lora.rank, shape->heads});
    Operands o = {.device = rig->device, .x = tensor_random(rig, AS_ACT, n, width, 1)};
    Tensor unused, a, b;
    const float *weight = tensor_random(rig, AS_FLOAT, 2, width, 1).data, *bias = weight + width;
    const float *table = tensor_random(rig, AS_FLOAT, n, shape->heads.dim, 1).data;
    o.linear.weight = matrix_random(rig, &unused, width, width, shape->dtype, shape->dtype);
    o.linear.bias = bias;
    o.lora = lora_random(rig, &a, &b, lora);
    o.lora_hidden = tensor_output(rig, AS_ACT, n, lora_hidden_width(&lora)).data;
    o.head = matrix_random(rig, &unused, N_VOCAB, width, shape->dtype, shape->dtype);
    o.norm = (Norm){weight, bias, width, 1e-5f};
    o.rope = (Rope){shape->heads, 0, table, weight, bias, 1e-5f};
    o.positions = rig_indices(rig, rig_permutation(rig, n), n);

    expect_invariant(rig, &o, linear, width, width);
    expect_invariant(rig, &o, rmsnorm, width, width);
    expect_invariant(rig, &o, layernorm, width, width);
    expect_invariant(rig, &o, swiglu, width / 2, width / 2);
    expect_invariant(rig, &o, rope, width, width);
    expect_invariant(rig, &o, head, logits_stride(&(AllowedTokens){.n_vocab = N_VOCAB}), N_VOCAB);
}

/* A trunk, then two branches of equal length, in a tree and in pages. */
typedef struct {
    const Shape *shape;
    Tensor qkv, kv, out;
    const int32_t *path; /* the pages of the trunk and of the second branch */
    int n_hidden;        /* the first branch's tokens */
} Fork;

/* Attends from tokens [first, first + n) of the tree, which are on the path. */
static void expect_paged_like_tree(Rig *rig, const Fork *fork, int first, int n) {
    Device *device = rig->device;
    int n_keys = first + n - (first < fork->shape->trunk ? 0 : fork->n_hidden);
    PagedBatch batch = {.n_sequences = 1, .n_decode = n == 1, .n_queries = n, .max_keys = n_keys};
    batch.query_starts = rig_indices(rig, (int32_t[]){0, n}, 2);
    batch.page_starts = rig_indices(rig, (int32_t[]){0, n_keys}, 2);
    batch.pages = fork->path;
    Tensor out = tensor_output(rig, AS_ACT, n, fork->out.width);
    device->paged_attention(device, out.data,
                            act_at(device, fork->qkv.data, (size_t)first * fork->qkv.width),
                            fork->kv.data, &batch, fork->shape->heads);
    const Act *tree = act_at(device, fork->out.data, (size_t)first * out.width);
    size_t n_bytes = tensor_size(out) * device->act_bytes;
    const void *got = rig_download(rig, out.data, n_bytes);
    assert_memory_equal(got, rig_download(rig, tree, n_bytes), n_bytes);
}

static void check_tree_against_paged(Rig *rig, const void *data) {
    const Shape *shape = data;
    Device *device = rig->device;
    Heads heads = shape->heads;
    int n = shape->n, trunk = shape->trunk, second = (n + trunk) / 2, n_path = 0;
    rig_reserve(rig, (Workload){.max_tokens = n, .max_context = n, .heads = heads});
    int32_t *ends = rig_host(rig, n, sizeof *ends), *path = rig_host(rig, n, sizeof *path);
    const int32_t *pages = rig_permutation(rig, n);
    for (int i = 0; i < n; i++) {
        ends[i] = i >= trunk && i < second ? second : n;
        if (ends[i] == n) path[n_path++] = pages[i];
    }
    Fork fork = {.shape = shape, .path = rig_indices(rig, path, n_path), .n_hidden = n - n_path};
    fork.qkv = tensor_random(rig, AS_ACT, n, heads_qkv_width(heads), 1);
    fork.kv = tensor_output(rig, AS_ACT, n, heads_kv_width(heads));
    fork.out = tensor_output(rig, AS_ACT, n, heads_query_width(heads));
    float *lse = tensor_output(rig, AS_FLOAT, n, heads.n_query).data;
    device->tree_attention_forward(device, fork.out.data, lse, fork.qkv.data,
                                   rig_indices(rig, ends, n), heads, n);
    device->kv_store(device, fork.kv.data, fork.qkv.data, rig_indices(rig, pages, n), heads, n);

    expect_paged_like_tree(rig, &fork, 0, trunk);
    expect_paged_like_tree(rig, &fork, second, n - second);
    expect_paged_like_tree(rig, &fork, second + 3, 5);
    for (int i = second; i < n; i++) expect_paged_like_tree(rig, &fork, i, 1);
}

/* With unchanged weights, the policy's ratio must be exactly 1. */
static void check_sample_against_score(Rig *rig, const void *data) {
    const Shape *shape = data;
    Device *device = rig->device;
    int n = shape->n;
    rig_reserve(rig, (Workload){.max_tokens = n});
    AllowedTokens allowed_tokens = {.n_rows = n, .n_vocab = N_VOCAB, .temperature = 0.6f};
    int stride = shape->allowed_tokens ? shape->allowed_tokens : logits_stride(&allowed_tokens);
    int32_t *starts = rig_host(rig, n + 1, sizeof *starts);
    int32_t *ids = rig_host(rig, (size_t)n * stride, sizeof *ids);
    for (int r = 0; r <= n; r++) starts[r] = r * stride;
    for (int i = 0; i < n * stride; i++) ids[i] = i % stride;
    if (shape->allowed_tokens) {
        allowed_tokens.starts = rig_indices(rig, starts, n + 1);
        allowed_tokens.ids = rig_indices(rig, ids, n * stride);
    }
    const float *logits = tensor_random(rig, AS_FLOAT, n, stride, 1).data;
    Draw *draws = rig_host(rig, n, sizeof *draws);
    for (int r = 0; r < n; r++)
        draws[r] = (Draw){.key = r, .row = r, .temperature = allowed_tokens.temperature};
    Sample *samples = rig_poisoned(rig, n * sizeof *samples, 16);
    device->sample(device, samples, logits, &allowed_tokens,
                   rig_upload(rig, draws, n * sizeof *draws), n);
    samples = rig_download(rig, samples, n * sizeof *samples);

    TokenTarget *items = rig_host(rig, n, sizeof *items);
    for (int r = 0; r < n; r++)
        items[r] = (TokenTarget){.choice = samples[r].token,
                                 .loss = LOSS_POLICY_GRADIENT,
                                 .weight = 1,
                                 .advantage = 1,
                                 .behaviour_logprob = samples[r].logprob,
                                 .min_logprob = -INFINITY};
    for (int r = 0; r <= n; r++) starts[r] = r;
    TokenTargets targets = {rig_indices(rig, starts, n + 1),
                            rig_upload(rig, items, n * sizeof *items), NULL, NULL};
    Objective objective = {.clip_low = 0.2f, .clip_high = 0.2f, .dual_clip = 3, .scale = 1};
    TokenScore *scores = rig_poisoned(rig, n * sizeof *scores, 16);
    device->score(device, scores, tensor_output(rig, AS_ACT, n, stride).data, logits,
                  &allowed_tokens, &targets, &objective);
    scores = rig_download(rig, scores, n * sizeof *scores);
    for (int r = 0; r < n; r++) {
        assert_true(scores[r].logprob == samples[r].logprob);
        assert_true(scores[r].loss == -1);
    }
}

const Case invariance_cases[] = {
    CASE(ON_CPU, any_batch, .n = 150, .heads = {3, 1, 16}, .dtype = DTYPE_F32),
    CASE(ON_CPU, any_batch, .n = 40, .heads = {7, 1, 64}, .dtype = DTYPE_BF16),
    CASE(ON_CPU, any_batch, .n = 20, .heads = {1, 1, 48}, .dtype = DTYPE_F16),
    CASE(ON_CPU, any_batch, .n = 11, .heads = {5, 1, 224}, .dtype = DTYPE_BF16),
    CASE(ON_CPU, tree_against_paged, .n = 211, .trunk = 37, .heads = {6, 2, 64}),
    CASE(ON_CPU, tree_against_paged, .n = 330, .trunk = 270, .heads = {1, 1, 128}),
    CASE(ON_CPU, sample_against_score, .n = 30),
    CASE(ON_CPU, sample_against_score, .n = 30, .allowed_tokens = 19),
    {0},
};
