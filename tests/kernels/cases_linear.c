/* Cases for products with frozen weights and LoRA, and for embeddings. */
#include <string.h>

#include "tests/kernels/cases.h"
#include "tests/kernels/reference.h"

typedef enum { NO_RESIDUAL, RESIDUAL, IN_PLACE } Residual;

typedef struct {
    int n, in, out[LORA_MAX_PARTS], rank;
    Dtype dtype;
    Residual residual;
    bool bias, no_dx, folds;
    bool widen; /* an fp32 matrix is filled from `dtype` */
} Shape;

typedef struct {
    Linear linear;
    Lora lora; /* of rank 0 if there is none */
    Tensor weight, bias, a, b, x;
    Act *lora_hidden;
} Layer;

static int max_int(int a, int b) { return a > b ? a : b; }

static Layer layer_random(Rig *rig, const Shape *shape) {
    Lora lora = {.n_in = shape->in, .rank = shape->rank, .scale = 0.7f};
    for (int p = 0; p < LORA_MAX_PARTS && shape->out[p]; p++) {
        lora.part_widths[lora.n_parts++] = shape->out[p];
        lora.n_out += shape->out[p];
    }
    rig_reserve(rig, (Workload){.max_tokens = shape->n,
                                .max_width = max_int(lora.n_in, lora.n_out),
                                .max_fold_width = shape->folds ? lora.n_in : 0,
                                .max_rank = lora.rank});
    Layer layer = {.x = tensor_random(rig, AS_ACT, shape->n, shape->in, 1)};
    Matrix like = {lora.n_out, lora.n_in, shape->widen ? DTYPE_F32 : shape->dtype, NULL,
                   shape->folds};
    layer.linear.weight = matrix_random_like(rig, &layer.weight, like, shape->dtype);
    if (shape->bias) {
        layer.bias = tensor_random(rig, AS_FLOAT, 1, lora.n_out, 1);
        layer.linear.bias = layer.bias.data;
    }
    if (shape->rank) {
        layer.lora = lora_random(rig, &layer.a, &layer.b, lora);
        layer.lora_hidden = tensor_output(rig, AS_ACT, shape->n, lora_hidden_width(&lora)).data;
    }
    return layer;
}

static const Lora *layer_lora(const Layer *layer) { return layer->lora.rank ? &layer->lora : NULL; }

/* A product may be rounded before more is added to it. A LoRA may also round x A' (or dy B), its
 * scale times B, and its own sum. With fp32 Acts, the references round the input as the device
 * does, which leaves only the rounding of x A' (or dy B). */
static double layer_error(const Rig *rig, const Layer *layer) {
    return layer->lora.rank ? product_error(rig, 4, 1) : product_error(rig, 1, 0);
}

static void check_forward(Rig *rig, const Shape *shape, const Layer *layer) {
    Tensor y = tensor_output(rig, AS_ACT, shape->n, layer->weight.n_rows), residual = {0};
    if (shape->residual != NO_RESIDUAL) {
        residual = tensor_random(rig, AS_ACT, y.n_rows, y.width, 1);
        if (shape->residual == IN_PLACE) y.data = residual.data;
        for (size_t i = 0; i < tensor_size(y); i++) real_add(&y.want[i], residual.want[i].value);
    }
    rig->device->linear_forward(rig->device, y.data, layer->lora_hidden, layer->x.data,
                                residual.data, &layer->linear, layer_lora(layer), shape->n);
    for (size_t i = 0; layer->bias.want && i < tensor_size(y); i++)
        real_add(&y.want[i], layer->bias.want[i % y.width].value);
    Tensor x = tensor_as_factor(rig, layer->x);
    reference_product(y, x, layer->weight);
    if (shape->rank) reference_lora(y, x, layer->a, layer->b, &layer->lora);
    tensor_expect(rig, "y", y, layer_error(rig, layer));
    if (shape->residual == RESIDUAL) tensor_expect(rig, "residual", residual, EXACT);
}

static void check_backward(Rig *rig, const Shape *shape, const Layer *layer) {
    Tensor dy = tensor_random(rig, AS_ACT, shape->n, layer->weight.n_rows, 1);
    Tensor dx = tensor_output(rig, AS_ACT, shape->n, shape->in), da = {0}, db = {0};
    if (shape->rank) {
        da = tensor_random(rig, AS_FLOAT, layer->a.n_rows, layer->a.width, 1);
        db = tensor_random(rig, AS_FLOAT, layer->b.n_rows, layer->b.width, 1);
    }
    rig->device->linear_backward(rig->device, shape->no_dx ? NULL : dx.data, da.data, db.data,
                                 dy.data, layer->x.data, layer->lora_hidden, &layer->linear,
                                 layer_lora(layer), shape->n);
    reference_product_backward(dx, tensor_as_factor(rig, dy), layer->weight);
    if (shape->rank) {
        reference_lora_backward(dx, da, db, tensor_as_factor(rig, dy),
                                tensor_as_factor(rig, layer->x), layer->a, layer->b, &layer->lora);
        /* These are fp32 sums, with only the low-rank factor and its scale rounded. */
        tensor_expect(rig, "da", da, product_error(rig, 2, 1));
        tensor_expect(rig, "db", db, product_error(rig, 2, 1));
    }
    if (!shape->no_dx) tensor_expect(rig, "dx", dx, layer_error(rig, layer));
    tensor_expect(rig, "dy", dy, EXACT);
}

static void check_both_passes(Rig *rig, const Shape *shape) {
    Layer layer = layer_random(rig, shape);
    check_forward(rig, shape, &layer);
    check_backward(rig, shape, &layer);
}

static void check_linear(Rig *rig, const void *shape) {
    check_both_passes(rig, shape);
    if (!rig->device->uses.fusion) return;
    rig->device->uses.fusion = false;
    check_both_passes(rig, shape);
}

static void check_repacked(Rig *rig, const void *shape) {
    Layer layer = layer_random(rig, shape);
    layer.a = tensor_random(rig, AS_ROUNDED_FLOAT, layer.a.n_rows, layer.a.width, 0.2);
    layer.b = tensor_random(rig, AS_ROUNDED_FLOAT, layer.b.n_rows, layer.b.width, 0.2);
    layer.lora.a = layer.a.data;
    layer.lora.b = layer.b.data;
    rig->device->lora_pack(rig->device, &layer.lora);
    check_forward(rig, shape, &layer);
    check_backward(rig, shape, &layer);
}

/* As a policy and its reference do. None may find what another left beside the weights. */
static void check_adapters_take_turns(Rig *rig, const void *data) {
    Shape shape = *(const Shape *)data;
    Layer layer = layer_random(rig, &shape), other = layer, bare = layer;
    check_forward(rig, &shape, &layer);
    other.lora.rank = 3;
    other.lora = lora_random(rig, &other.a, &other.b, other.lora);
    check_forward(rig, &shape, &other);
    check_forward(rig, &shape, &layer);
    bare.lora.rank = shape.rank = 0;
    check_forward(rig, &shape, &bare);
    check_backward(rig, &shape, &bare);
}

/* Both ways, the sum is rounded once. Only fp32's errors can tip that, which is seldom. */
static void check_folding_changes_few_bits(Rig *rig, const void *data) {
    const Shape *shape = data;
    Device *device = rig->device;
    Layer layer = layer_random(rig, shape);
    Tensor residual = tensor_random(rig, AS_ACT, shape->n, layer.weight.n_rows, 1), results[2];
    for (int i = 0; i < 2; i++) {
        Tensor y = tensor_output(rig, AS_ACT, shape->n, residual.width);
        device->linear_forward(device, y.data, layer.lora_hidden, layer.x.data, residual.data,
                               &layer.linear, &layer.lora, shape->n);
        results[i] = tensor_as_held(rig, y);
        device->uses.fusion = false;
    }
    size_t n_changed = 0;
    for (size_t i = 0; i < tensor_size(residual); i++)
        n_changed += results[0].want[i].value != results[1].want[i].value;
    assert_in_range(n_changed, 0, tensor_size(residual) / 50);
}

static void check_embedding(Rig *rig, const void *data) {
    const Shape *shape = data;
    int n = shape->n, n_vocab = shape->out[0];
    rig_reserve(rig, (Workload){.max_tokens = n, .max_width = shape->in});
    Tensor values, y = tensor_output(rig, AS_ACT, n, shape->in);
    Matrix table = matrix_random(rig, &values, n_vocab, shape->in, shape->dtype, shape->dtype);
    int32_t *ids = rig_host(rig, n, sizeof *ids);
    for (int i = 1; i < n; i++) ids[i] = rig_below(rig, n_vocab);
    ids[n - 1] = n_vocab - 1;
    rig->device->embedding_forward(rig->device, y.data, &table, rig_indices(rig, ids, n), n, false);
    for (int i = 0; i < n; i++)
        memcpy(tensor_row(y, i), tensor_row(values, ids[i]), y.width * sizeof(Real));
    tensor_expect(rig, "y", y, EXACT);

    y = tensor_random(rig, AS_ACT, n, shape->in, 0.2);
    rig->device->embedding_forward(rig->device, y.data, &table, rig_indices(rig, ids, n), n, true);
    for (int i = 0; i < n; i++)
        real_add_row(tensor_row(y, i), (Real){1, 0}, tensor_row(values, ids[i]), y.width);
    tensor_expect(rig, "accumulated y", y, FP32_ERROR);
}

const Case linear_cases[] = {
    CASE(ON_ALL, linear, .n = 1, .in = 8, .out = {8}),
    CASE(ON_ALL, linear, .n = 7, .in = 72, .out = {56}, .dtype = DTYPE_F16, .bias = true),
    CASE(ON_ALL, linear, .n = 9, .in = 40, .out = {104}, .dtype = DTYPE_BF16, .residual = RESIDUAL),
    CASE(ON_ALL, linear, .n = 33, .in = 136, .out = {48}, .bias = true, .residual = IN_PLACE),
    CASE(ON_ALL, linear, .n = 3, .in = 24, .out = {88}, .dtype = DTYPE_BF16, .widen = true),
    CASE(ON_ALL, linear, .n = 1, .in = 8, .out = {8}, .rank = 1),
    CASE(ON_ALL, linear, .n = 1, .in = 200, .out = {72, 24, 24}, .rank = 16, .bias = true),
    CASE(ON_ALL, linear, .n = 5, .in = 56, .out = {8, 40, 16}, .rank = 1, .dtype = DTYPE_F16),
    CASE(ON_ALL, linear, .n = 17, .in = 72, .out = {88, 88}, .rank = 4, .dtype = DTYPE_BF16),
    CASE(ON_ALL, linear, .n = 64, .in = 64, .out = {128}, .rank = 16, .residual = IN_PLACE),
    CASE(ON_ALL, linear, .n = 65, .in = 136, .out = {136, 40, 40}, .rank = 24, .bias = true),
    CASE(ON_ALL, linear, .n = 131, .in = 264, .out = {72}, .rank = 32, .residual = RESIDUAL),
    CASE(ON_ALL, linear, .n = 37, .in = 48, .out = {64, 32, 32}, .rank = 7, .no_dx = true),
    CASE(ON_ALL, linear, .n = 10, .in = 40, .out = {24, 56}, .rank = 72),
    CASE(ON_ALL, linear, .n = 3, .in = 24, .out = {16, 8, 8}, .rank = LORA_MAX_RANK),
    CASE(ON_ALL, linear, .n = 1100, .in = 24, .out = {16, 24}, .rank = 8),
    CASE(ON_ALL, linear, .n = 4, .in = 1096, .out = {56}, .rank = 8, .dtype = DTYPE_BF16),
    CASE(ON_ALL, linear, .n = 12, .in = 32, .out = {552, 552}, .rank = 8, .dtype = DTYPE_BF16),
    CASE(ON_ALL, linear, .n = 1, .in = 8, .out = {8}, .rank = 1, .residual = IN_PLACE,
         .folds = true),
    CASE(ON_ALL, linear, .n = 9, .in = 40, .out = {104}, .residual = RESIDUAL, .folds = true),
    CASE(ON_ALL, linear, .n = 33, .in = 72, .out = {24}, .residual = IN_PLACE, .folds = true,
         .dtype = DTYPE_F16),
    CASE(ON_ALL, linear, .n = 19, .in = 1096, .out = {72}, .rank = 32, .residual = RESIDUAL,
         .folds = true, .dtype = DTYPE_BF16),
    CASE(ON_ALL, linear, .n = 523, .in = 72, .out = {16}, .rank = 7, .residual = IN_PLACE,
         .folds = true),
    CASE(ON_ALL, linear, .n = 5, .in = 24, .out = {56}, .rank = 8, .folds = true),
    CASE(ON_ALL, linear, .n = 5, .in = 24, .out = {56}, .rank = 40, .residual = RESIDUAL,
         .folds = true),
    CASE(ON_GPU, linear, .n = 130, .in = 4096, .out = {2560}, .rank = 32, .residual = IN_PLACE,
         .folds = true),
    CASE(ON_ALL, adapters_take_turns, .n = 6, .in = 40, .out = {48}, .rank = 32,
         .residual = RESIDUAL, .folds = true),
    CASE(ON_ALL, folding_changes_few_bits, .n = 40, .in = 64, .out = {128}, .rank = 20,
         .folds = true),
    CASE(ON_CPU, linear, .n = 35, .in = 408, .out = {200, 8}, .rank = 20),
    CASE(ON_CPU, linear, .n = 9, .in = 3112, .out = {24}, .bias = true, .residual = IN_PLACE),
    CASE(ON_CPU, linear, .n = 9, .in = 1576, .out = {16, 8}, .rank = 8, .residual = RESIDUAL),
    CASE(ON_CPU, linear, .n = 9, .in = 24, .out = {1576, 8, 1528}, .rank = 4),
    CASE(ON_GPU, linear, .n = 70, .in = 896, .out = {896, 128, 128}, .rank = 32, .bias = true),
    CASE(ON_GPU, linear, .n = 33, .in = 2560, .out = {4096, 1024, 1024}, .rank = 32),
    CASE(ON_GPU, linear, .n = 9, .in = 2560, .out = {9728, 9728}, .rank = 32),
    CASE(ON_GPU, linear, .n = 17, .in = 9728, .out = {2560}, .rank = 32, .residual = IN_PLACE),
    CASE(ON_GPU, linear, .n = 8200, .in = 256, .out = {192, 64, 64}, .rank = 32),
    CASE(ON_ALL, repacked, .n = 6, .in = 40, .out = {32, 16}, .rank = 4),
    CASE(ON_ALL, embedding, .n = 1, .in = 8, .out = {1}),
    CASE(ON_ALL, embedding, .n = 70, .in = 72, .out = {101}, .dtype = DTYPE_F16),
    CASE(ON_ALL, embedding, .n = 19, .in = 1096, .out = {49}, .dtype = DTYPE_BF16),
    CASE(ON_ALL, embedding, .n = 150, .in = 24, .out = {997}),
    CASE(ON_GPU, embedding, .n = 4000, .in = 128, .out = {151936}, .dtype = DTYPE_BF16),
    {0},
};
