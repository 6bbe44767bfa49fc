/* Cases for the operations of fused.h. Each runs as the device opens, and then with fusion off. */
#include <string.h>

#include "kernels/fused.h"
#include "tests/kernels/cases.h"
#include "tests/kernels/reference.h"

typedef struct {
    int n, in, out[LORA_MAX_PARTS], rank;
    int width; /* of SwiGLU */
    Heads heads;
    bool bias, normed, in_place;
} Shape;

typedef struct {
    Linear linear;
    Lora lora;
    Tensor weight, bias, a, b, da, db;
    Projection projection;
} Layer;

static const float EPS = 1e-5f;

static Layer *layer_random(Rig *rig, const Shape *shape, int n_in, const int widths[LORA_MAX_PARTS],
                           bool folds) {
    Layer *layer = rig_host(rig, 1, sizeof *layer);
    Lora lora = {.n_in = n_in, .rank = shape->rank, .scale = 0.7f};
    for (int p = 0; p < LORA_MAX_PARTS && widths[p]; p++)
        lora.n_out += lora.part_widths[lora.n_parts++] = widths[p];
    rig_reserve(rig, (Workload){.max_tokens = shape->n,
                                .max_width = lora.n_out > n_in ? lora.n_out : n_in,
                                .max_sum_width = shape->bias ? 0 : shape->in,
                                .max_rank = lora.rank});
    Matrix like = {lora.n_out, n_in, DTYPE_BF16, NULL, folds};
    layer->linear.weight = matrix_random_like(rig, &layer->weight, like, DTYPE_BF16);
    layer->projection.linear = &layer->linear;
    if (shape->bias) {
        layer->bias = tensor_random(rig, AS_FLOAT, 1, lora.n_out, 1);
        layer->linear.bias = layer->bias.data;
    }
    if (!shape->rank) return layer;
    layer->lora = lora_random(rig, &layer->a, &layer->b, lora);
    layer->da = tensor_random(rig, AS_FLOAT, layer->a.n_rows, layer->a.width, 1);
    layer->db = tensor_random(rig, AS_FLOAT, layer->b.n_rows, layer->b.width, 1);
    Act *lora_hidden = tensor_output(rig, AS_ACT, shape->n, lora_hidden_width(&lora)).data;
    layer->projection = (Projection){&layer->linear, &layer->lora,   lora_hidden,
                                     layer->da.data, layer->db.data, NULL};
    return layer;
}

static void reference_layer(Tensor y, Tensor x, const Layer *layer) {
    for (size_t i = 0; layer->bias.want && i < tensor_size(y); i++)
        real_add(&y.want[i], layer->bias.want[i % y.width].value);
    reference_product(y, x, layer->weight);
    if (layer->lora.rank) reference_lora(y, x, layer->a, layer->b, &layer->lora);
}

static void reference_layer_backward(Tensor dx, Tensor dy, Tensor x, const Layer *layer) {
    reference_product_backward(dx, dy, layer->weight);
    reference_lora_backward(dx, layer->da, layer->db, dy, x, layer->a, layer->b, &layer->lora);
}

/* What the device holds, as the input of the next stage's reference. Errors then cannot add up. */
static Tensor as_factor(Rig *rig, Tensor tensor) {
    return tensor_as_factor(rig, tensor_as_held(rig, tensor));
}

/* As in cases_linear.c. */
static double layer_error(const Rig *rig, const Shape *shape) {
    return shape->rank ? product_error(rig, 4, 1) : product_error(rig, 1, 0);
}

static void run_normed_linear(Rig *rig, const Shape *shape) {
    int n = shape->n;
    const Layer *layer = layer_random(rig, shape, shape->in, shape->out, false);
    Tensor x = tensor_random(rig, AS_ACT, n, shape->in, 0.003); /* so that EPS matters */
    Tensor weight = tensor_random(rig, AS_FLOAT, 1, x.width, 1);
    Tensor normed = tensor_output(rig, AS_ACT, n, x.width);
    Tensor y = tensor_output(rig, AS_ACT, n, layer->weight.n_rows);
    Norm norm = {.weight = weight.data, .width = x.width, .eps = EPS};
    fused_normed_linear_forward(rig->device, y.data, normed.data, x.data, &norm, &layer->projection,
                                n);
    reference_rmsnorm(normed, x, weight, EPS);
    tensor_expect(rig, "normed", normed, FP32_ERROR);
    reference_layer(y, as_factor(rig, normed), layer);
    tensor_expect(rig, "y", y, layer_error(rig, shape));
}

static void run_rope_store(Rig *rig, const Shape *shape) {
    enum { N_POSITIONS = 90 };
    Heads heads = shape->heads;
    int n = shape->n, n_pages = n + 3, query_width = heads_query_width(heads);
    rig_reserve(rig, (Workload){.max_tokens = n, .heads = heads});
    Tensor qkv = tensor_random(rig, AS_ACT, n, heads_qkv_width(heads), 1);
    Tensor out = tensor_alias(rig, qkv);
    Tensor kv = tensor_random(rig, AS_ACT, n_pages, heads_kv_width(heads), 1);
    int32_t *positions = rig_host(rig, n, sizeof *positions),
            *pages = rig_permutation(rig, n_pages);
    for (int i = 0; i < n; i++) positions[i] = rig_below(rig, N_POSITIONS);
    for (int i = 1; i < n; i += 3) pages[i] = -1;
    HostRope host = {heads, tensor_random(rig, AS_FLOAT, N_POSITIONS, heads.dim, 0.7), positions,
                     .eps = EPS};
    Rope rope = {.heads = heads, .table = host.table.data, .eps = EPS};
    if (shape->normed) {
        Tensor weights = tensor_random(rig, AS_FLOAT, 2, heads.dim, 1);
        host.query_weight = tensor_row(weights, 0);
        host.key_weight = tensor_row(weights, 1);
        rope.query_weight = weights.data;
        rope.key_weight = rope.query_weight + heads.dim;
    }
    fused_rope_store(rig->device, kv.data, qkv.data, rig_indices(rig, positions, n),
                     rig_indices(rig, pages, n), &rope, n);
    reference_rope(out, qkv, &host);
    for (int i = 0; i < n; i++) {
        Real *keys = tensor_row(out, i) + query_width;
        if (pages[i] >= 0) memcpy(tensor_row(kv, pages[i]), keys, kv.width * sizeof(Real));
        for (int k = 0; k < kv.width / 2; k++) keys[k] = REAL_JUNK;
    }
    tensor_expect(rig, "qkv", out, FP32_ERROR);
    tensor_expect(rig, "kv", kv, FP32_ERROR);
}

typedef struct {
    Layer *gate_up, *down;
    Tensor x, weight, normed, dnormed, inner, dinner, gated, dgated;
    Norm norm;
    Mlp mlp;
} MlpRig;

static MlpRig *mlp_random(Rig *rig, const Shape *shape) {
    int n = shape->n, in = shape->in, width = shape->width;
    MlpRig *block = rig_host(rig, 1, sizeof *block);
    block->gate_up = layer_random(rig, shape, in, (int[LORA_MAX_PARTS]){width, width}, false);
    block->down = layer_random(rig, shape, width, (int[LORA_MAX_PARTS]){in}, !shape->bias);
    block->x = tensor_random(rig, AS_ACT, n, in, 1);
    block->weight = tensor_random(rig, AS_FLOAT, 1, in, 1);
    block->norm = (Norm){.weight = block->weight.data, .width = in, .eps = EPS};
    Mlp *mlp = &block->mlp;
    *mlp = (Mlp){.norm = &block->norm,
                 .gate_up = block->gate_up->projection,
                 .down = block->down->projection};
    mlp->normed = (block->normed = tensor_output(rig, AS_ACT, n, in)).data;
    mlp->dnormed = (block->dnormed = tensor_output(rig, AS_ACT, n, in)).data;
    mlp->inner = (block->inner = tensor_output(rig, AS_ACT, n, 2 * width)).data;
    mlp->dinner = (block->dinner = tensor_output(rig, AS_ACT, n, 2 * width)).data;
    mlp->gated = tensor_output(rig, AS_ACT, n, width + FOLD_COLUMNS).data;
    block->gated = tensor_output(rig, AS_ACT, n, width);
    mlp->dgated = (block->dgated = tensor_output(rig, AS_ACT, n, width)).data;
    return block;
}

/* Also copies the device's `gated` into the dense tensor of that name. */
static void run_forward(Rig *rig, const MlpRig *block, Act *y, const Act *x) {
    Device *device = rig->device;
    int n = block->x.n_rows;
    fused_mlp_forward(device, y, x, &block->mlp, n);
    size_t row_bytes = block->gated.width * device->act_bytes;
    size_t stride =
        row_bytes + (fuses_mlp(device, &block->mlp) ? FOLD_COLUMNS * device->act_bytes : 0);
    char *rows = rig_download(rig, block->mlp.gated, n * stride);
    for (int i = 1; i < n; i++) memmove(rows + i * row_bytes, rows + i * stride, row_bytes);
    device->upload(device, block->gated.data, rows, n * row_bytes);
}

static double size_of(Real x) { return x.value * x.value + x.squares; }

/* Errors of SwiGLU's inputs pass on, times its slopes. Those of silu are below 1.1 and 0.5. */
static void spread_errors(const MlpRig *block) {
    int width = block->gated.width;
    for (size_t i = 0; i < tensor_size(block->gated); i++) {
        size_t at = i / width * 2 * width + i % width;
        double gate = size_of(block->inner.want[at]), up = size_of(block->inner.want[at + width]);
        double dy = size_of(block->dgated.want[i]);
        block->gated.want[i].squares += gate * up;
        block->dinner.want[at].squares += dy * up * (1 + gate / 4);
        block->dinner.want[at + width].squares += dy * gate;
    }
}

static void check_mlp_forward(Rig *rig, const Shape *shape, const MlpRig *block) {
    Tensor y = tensor_output(rig, AS_ACT, shape->n, shape->in);
    for (size_t i = 0; i < tensor_size(y); i++) y.want[i].value = block->x.want[i].value;
    if (shape->in_place) tensor_upload(rig, y);
    run_forward(rig, block, y.data, shape->in_place ? y.data : block->x.data);
    reference_rmsnorm(block->normed, block->x, block->weight, EPS);
    tensor_expect(rig, "normed", block->normed, FP32_ERROR);
    reference_layer(block->inner, as_factor(rig, block->normed), block->gate_up);
    reference_swiglu(block->gated, block->inner);
    spread_errors(block);
    tensor_expect(rig, "gated", block->gated, layer_error(rig, shape));
    reference_layer(y, as_factor(rig, block->gated), block->down);
    tensor_expect(rig, "y", y, layer_error(rig, shape));
}

/* As in a layer that is computed again: only down's `lora_hidden` is left of the first forward
 * pass. */
static void forget_and_recompute(Rig *rig, const Shape *shape, const MlpRig *block) {
    Device *device = rig->device;
    size_t column_bytes = shape->n * device->act_bytes;
    const Mlp *mlp = &block->mlp;
    device->zero(device, mlp->inner, column_bytes * block->inner.width);
    device->zero(device, mlp->gate_up.lora_hidden,
                 column_bytes * lora_hidden_width(mlp->gate_up.lora));
    fused_mlp_forward(device, NULL, block->x.data, mlp, shape->n);
    device->zero(device, mlp->normed, column_bytes * block->normed.width);
    device->zero(device, mlp->gated, column_bytes * (block->gated.width + FOLD_COLUMNS));
}

static void check_mlp_backward(Rig *rig, const Shape *shape, const MlpRig *block) {
    Tensor dx = tensor_random(rig, AS_ACT, shape->n, shape->in, 1), dy = tensor_as_factor(rig, dx);
    Tensor gated = as_factor(rig, block->gated), normed = as_factor(rig, block->normed);
    forget_and_recompute(rig, shape, block);
    fused_mlp_backward(rig->device, dx.data, block->x.data, &block->mlp, shape->n);
    reference_layer_backward(block->dgated, dy, gated, block->down);
    reference_swiglu_backward(block->dinner, block->dgated, block->inner);
    spread_errors(block);
    tensor_expect(rig, "dinner", block->dinner, layer_error(rig, shape));
    reference_layer_backward(block->dnormed, as_factor(rig, block->dinner), normed, block->gate_up);
    tensor_expect(rig, "dnormed", block->dnormed, layer_error(rig, shape));
    reference_rmsnorm_backward(dx, tensor_as_held(rig, block->dnormed), block->x, block->weight,
                               EPS);
    tensor_expect(rig, "dx", dx, FP32_ERROR);
    const Tensor sums[] = {block->down->da, block->down->db, block->gate_up->da,
                           block->gate_up->db};
    const char *const names[] = {"down's da", "down's db", "gate_up's da", "gate_up's db"};
    for (int i = 0; i < 4; i++) tensor_expect(rig, names[i], sums[i], product_error(rig, 2, 1));
}

static void run_mlp(Rig *rig, const Shape *shape) {
    const MlpRig *block = mlp_random(rig, shape);
    check_mlp_forward(rig, shape, block);
    if (shape->rank) check_mlp_backward(rig, shape, block);
}

/* `gated` with gate_up's LoRA scaled by `scale`, and the reference's for it. */
static Tensor gated_at(Rig *rig, const MlpRig *block, float scale, Tensor *exact) {
    Tensor inner = tensor_alias(rig, block->inner);
    Tensor y = tensor_output(rig, AS_ACT, block->x.n_rows, block->x.width);
    block->gate_up->lora.scale = scale;
    run_forward(rig, block, y.data, block->x.data);
    reference_layer(inner, as_factor(rig, block->normed), block->gate_up);
    *exact = tensor_alias(rig, block->gated);
    reference_swiglu(*exact, inner);
    return tensor_as_held(rig, block->gated);
}

/* Likewise the MLP's result, with down's LoRA scaled. */
static Tensor y_at(Rig *rig, const MlpRig *block, float scale, Tensor *exact) {
    *exact = tensor_output(rig, AS_ACT, block->x.n_rows, block->x.width);
    block->down->lora.scale = scale;
    run_forward(rig, block, exact->data, block->x.data);
    reference_layer(*exact, as_factor(rig, block->gated), block->down);
    return tensor_as_held(rig, *exact);
}

/* A term of a twentieth of a bf16 step must still move the result by its due, on average. Where it
 * meets a rounded product and is rounded again, the slope is about 0.1. */
static void expect_small_term(Rig *rig, const MlpRig *block,
                              Tensor (*result_at)(Rig *, const MlpRig *, float, Tensor *)) {
    Tensor exact_without, exact_with;
    Tensor without = result_at(rig, block, 0, &exact_without);
    Tensor with = result_at(rig, block, 3e-4f, &exact_with);
    double overlap = 0, squares = 0;
    for (size_t i = 0; i < tensor_size(with); i++) {
        double due = exact_with.want[i].value - exact_without.want[i].value;
        overlap += due * (with.want[i].value - without.want[i].value);
        squares += due * due;
    }
    assert_float_equal(overlap / squares, 1, 0.25);
}

static void run_small_term(Rig *rig, const Shape *shape) {
    expect_small_term(rig, mlp_random(rig, shape), gated_at);
}

static void run_small_down_term(Rig *rig, const Shape *shape) {
    expect_small_term(rig, mlp_random(rig, shape), y_at);
}

/* So a fresh adapter's policy is its reference, and their KL is 0. */
static void run_zero_lora(Rig *rig, const Shape *shape) {
    Device *device = rig->device;
    const MlpRig *block = mlp_random(rig, shape);
    Layer *const layers[] = {block->gate_up, block->down};
    for (int i = 0; i < 2; i++) {
        device->zero(device, layers[i]->b.data, tensor_size(layers[i]->b) * sizeof(float));
        device->lora_pack(device, &layers[i]->lora);
    }
    Tensor y = tensor_output(rig, AS_ACT, shape->n, shape->in);
    fused_mlp_forward(device, y.data, block->x.data, &block->mlp, shape->n);
    y = tensor_as_held(rig, y);
    y.data = tensor_output(rig, AS_ACT, shape->n, shape->in).data;
    Mlp bare = block->mlp;
    bare.gate_up.lora = bare.down.lora = NULL;
    fused_mlp_forward(device, y.data, block->x.data, &bare, shape->n);
    tensor_expect(rig, "y", y, EXACT);
}

static void run_both_ways(Rig *rig, const Shape *shape, void (*run)(Rig *, const Shape *)) {
    run(rig, shape);
    if (!rig->device->uses.fusion) return;
    rig->device->uses.fusion = false;
    run(rig, shape);
}

#define BOTH_WAYS(name)                                                                            \
    static void check_fused_##name(Rig *rig, const void *shape) {                                  \
        run_both_ways(rig, shape, run_##name);                                                     \
    }

BOTH_WAYS(normed_linear)
BOTH_WAYS(rope_store)
BOTH_WAYS(mlp)
BOTH_WAYS(small_term)
BOTH_WAYS(small_down_term)
BOTH_WAYS(zero_lora)

const Case fused_cases[] = {
    CASE(ON_ALL, fused_normed_linear, .n = 1, .in = 8, .out = {8}),
    CASE(ON_ALL, fused_normed_linear, .n = 19, .in = 584, .out = {24}, .bias = true),
    CASE(ON_ALL, fused_normed_linear, .n = 27, .in = 1096, .out = {40, 8, 8}, .rank = 7),
    CASE(ON_ALL, fused_normed_linear, .n = 9, .in = 72, .out = {16, 8}, .rank = 32, .bias = true),
    CASE(ON_ALL, fused_normed_linear, .n = 523, .in = 552, .out = {8, 16}, .rank = 16),
    CASE(ON_ALL, fused_normed_linear, .n = 5, .in = 40, .out = {24}, .rank = 33),
    CASE(ON_GPU, fused_normed_linear, .n = 128, .in = 2560, .out = {512, 128, 128}, .rank = 32),
    CASE(ON_ALL, fused_rope_store, .n = 1, .heads = {1, 1, 64}),
    CASE(ON_ALL, fused_rope_store, .n = 23, .heads = {9, 3, 64}),
    CASE(ON_ALL, fused_rope_store, .n = 10, .heads = {6, 2, 128}, .normed = true),
    CASE(ON_GPU, fused_rope_store, .n = 700, .heads = {32, 8, 128}, .normed = true),
    CASE(ON_ALL, fused_mlp, .n = 1, .in = 8, .width = 8, .rank = 1),
    CASE(ON_ALL, fused_mlp, .n = 3, .in = 8, .width = 296, .rank = 32),
    CASE(ON_ALL, fused_mlp, .n = 21, .in = 40, .width = 584, .in_place = true),
    CASE(ON_ALL, fused_mlp, .n = 43, .in = 72, .width = 1096, .rank = 16, .in_place = true),
    CASE(ON_ALL, fused_mlp, .n = 13, .in = 552, .width = 600, .rank = 24),
    CASE(ON_ALL, fused_mlp, .n = 517, .in = 16, .width = 104, .rank = 32),
    CASE(ON_ALL, fused_mlp, .n = 530, .in = 16, .width = 536, .rank = 4),
    CASE(ON_ALL, fused_mlp, .n = 9, .in = 24, .width = 56, .rank = 40),
    CASE(ON_ALL, fused_mlp, .n = 9, .in = 24, .width = 56, .rank = 8, .bias = true),
    CASE(ON_GPU, fused_mlp, .n = 128, .in = 128, .width = 9728, .rank = 32),
    CASE(ON_GPU, fused_mlp, .n = 4200, .in = 32, .width = 1544, .rank = 16),
    CASE(ON_ALL, fused_small_term, .n = 128, .in = 32, .width = 512, .rank = 8),
    CASE(ON_ALL, fused_small_down_term, .n = 128, .in = 512, .width = 32, .rank = 8),
    CASE(ON_ALL, fused_zero_lora, .n = 37, .in = 552, .width = 584, .rank = 8),
    {0},
};
