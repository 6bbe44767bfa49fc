/* Cases for the operations on rows. All work in fp32 and round only their result. */
#include <string.h>

#include "tests/kernels/cases.h"
#include "tests/kernels/reference.h"

typedef struct {
    int n, width;
    Heads heads;
    double size; /* of the inputs, if not 1 */
    bool in_place, normed;
    int n_fixed;
} Shape;

/* Inputs of size 0.003 have a mean square of about this, so that it matters there. */
static const float EPS = 1e-5f;

static Tensor random_input(Rig *rig, const Shape *shape, int width) {
    rig_reserve(rig, (Workload){.max_tokens = shape->n, .max_width = width, .heads = shape->heads});
    return tensor_random(rig, AS_ACT, shape->n, width, shape->size > 0 ? shape->size : 1);
}

static Tensor output_for(Rig *rig, const Shape *shape, Tensor x) {
    return shape->in_place ? tensor_alias(rig, x) : tensor_output(rig, AS_ACT, x.n_rows, x.width);
}

static void check_rmsnorm(Rig *rig, const void *data) {
    const Shape *shape = data;
    Tensor x = random_input(rig, shape, shape->width), y = output_for(rig, shape, x);
    Tensor weight = tensor_random(rig, AS_FLOAT, 1, x.width, 1);
    Tensor dy = tensor_random(rig, AS_ACT, x.n_rows, x.width, 1);
    Tensor dx = tensor_random(rig, AS_ACT, x.n_rows, x.width, 1);
    Norm norm = {.weight = weight.data, .width = x.width, .eps = EPS};
    rig->device->rmsnorm_backward(rig->device, dx.data, dy.data, x.data, &norm, x.n_rows);
    rig->device->rmsnorm_forward(rig->device, y.data, x.data, &norm, x.n_rows);
    reference_rmsnorm(y, x, weight, EPS);
    reference_rmsnorm_backward(dx, dy, x, weight, EPS);
    tensor_expect(rig, "y", y, FP32_ERROR);
    tensor_expect(rig, "dx", dx, FP32_ERROR);
}

static void check_layernorm(Rig *rig, const void *data) {
    const Shape *shape = data;
    Tensor x = random_input(rig, shape, shape->width), y = output_for(rig, shape, x);
    Tensor weight = tensor_random(rig, AS_FLOAT, 1, x.width, 1);
    Tensor bias = tensor_random(rig, AS_FLOAT, 1, x.width, 1);
    for (int i = 0; i < x.width; i++) x.want[i].value += 3; /* one row is far from centred */
    tensor_upload(rig, x);
    Norm norm = {weight.data, bias.data, x.width, EPS};
    rig->device->layernorm_forward(rig->device, y.data, x.data, &norm, x.n_rows);
    reference_layernorm(y, x, weight, bias, EPS);
    tensor_expect(rig, "y", y, FP32_ERROR);
}

static void check_swiglu(Rig *rig, const void *data) {
    const Shape *shape = data;
    int n = shape->n, width = shape->width;
    Tensor gate_up = random_input(rig, shape, 2 * width);
    Tensor y = tensor_output(rig, AS_ACT, n, width), dy = tensor_random(rig, AS_ACT, n, width, 1);
    Tensor dgate_up = tensor_output(rig, AS_ACT, n, 2 * width);
    rig->device->swiglu_forward(rig->device, y.data, gate_up.data, n, width);
    rig->device->swiglu_backward(rig->device, dgate_up.data, dy.data, gate_up.data, n, width);
    reference_swiglu(y, gate_up);
    reference_swiglu_backward(dgate_up, dy, gate_up);
    tensor_expect(rig, "y", y, FP32_ERROR);
    tensor_expect(rig, "dgate_up", dgate_up, FP32_ERROR);
}

static void check_gelu(Rig *rig, const void *data) {
    const Shape *shape = data;
    Tensor x = random_input(rig, shape, shape->width), y = tensor_alias(rig, x);
    rig->device->gelu_forward(rig->device, x.data, x.n_rows, x.width);
    for (size_t i = 0; i < tensor_size(x); i++) {
        real_add(&y.want[i], x.want[i].value / 2);
        real_add(&y.want[i], x.want[i].value / 2 * erf(x.want[i].value / sqrt(2)));
    }
    tensor_expect(rig, "y", y, FP32_ERROR);
}

static void check_rope(Rig *rig, const void *data) {
    enum { N_POSITIONS = 90 };
    const Shape *shape = data;
    int n = shape->n, dim = shape->heads.dim;
    Tensor qkv = random_input(rig, shape, heads_qkv_width(shape->heads));
    Tensor out = output_for(rig, shape, qkv), dout = tensor_random(rig, AS_ACT, n, qkv.width, 1);
    Tensor dqkv = tensor_alias(rig, dout);
    int32_t *positions = rig_host(rig, n, sizeof *positions);
    for (int i = 0; i < n; i++) positions[i] = rig_below(rig, N_POSITIONS);
    /* The operation is linear in the table, so any numbers will do. */
    HostRope host = {shape->heads,
                     tensor_random(rig, AS_FLOAT, N_POSITIONS, dim - shape->n_fixed, 0.7),
                     positions, .eps = EPS, shape->n_fixed};
    Rope rope = {
        .heads = shape->heads, .n_fixed = shape->n_fixed, .table = host.table.data, .eps = EPS};
    if (shape->normed) {
        Tensor weights = tensor_random(rig, AS_FLOAT, 2, dim, 1);
        host.query_weight = tensor_row(weights, 0);
        host.key_weight = tensor_row(weights, 1);
        rope.query_weight = weights.data;
        rope.key_weight = rope.query_weight + dim;
    }
    const int32_t *at = rig_indices(rig, positions, n);
    rig->device->rope_backward(rig->device, dqkv.data, shape->normed ? qkv.data : NULL, at, &rope,
                               n);
    rig->device->rope_forward(rig->device, out.data, qkv.data, at, &rope, n);
    reference_rope(out, qkv, &host);
    reference_rope_backward(dqkv, dout, qkv, &host);
    tensor_expect(rig, "out", out, FP32_ERROR);
    tensor_expect(rig, "dqkv", dqkv, FP32_ERROR);
}

static void check_query_gates(Rig *rig, const void *data) {
    const Shape *shape = data;
    Device *device = rig->device;
    Heads heads = shape->heads;
    int n = shape->n, dim = heads.dim, queries = heads_query_width(heads);
    Tensor projected = random_input(rig, shape, heads_qkv_width(heads) + queries);
    Tensor qkv = tensor_output(rig, AS_ACT, n, heads_qkv_width(heads));
    Tensor gates = tensor_output(rig, AS_ACT, n, queries);
    Tensor joined = tensor_output(rig, AS_ACT, n, projected.width);
    device->move_query_gates(device, projected.data, qkv.data, gates.data, heads, n, false);
    device->move_query_gates(device, joined.data, qkv.data, gates.data, heads, n, true);
    for (int r = 0; r < n; r++)
        for (int c = 0; c < qkv.width; c++) {
            const Real *from =
                tensor_row(projected, r) + c + (c < queries ? c / dim * dim : queries);
            tensor_row(qkv, r)[c] = from[0];
            if (c < queries) tensor_row(gates, r)[c] = from[dim];
        }
    joined.want = projected.want;
    tensor_expect(rig, "qkv", qkv, EXACT);
    tensor_expect(rig, "gates", gates, EXACT);
    tensor_expect(rig, "joined", joined, EXACT);
}

static void check_sigmoid_gate(Rig *rig, const void *data) {
    const Shape *shape = data;
    Device *device = rig->device;
    int n = shape->n, width = shape->width;
    Tensor gates = random_input(rig, shape, width), x = tensor_random(rig, AS_ACT, n, width, 1);
    Tensor dy = tensor_random(rig, AS_ACT, n, width, 1), dx = output_for(rig, shape, dy);
    Tensor y = tensor_output(rig, AS_ACT, n, width), dgates = tensor_output(rig, AS_ACT, n, width);
    device->sigmoid_gate_forward(device, y.data, x.data, gates.data, n, width);
    device->sigmoid_gate_backward(device, dx.data, dgates.data, dy.data, x.data, gates.data, n,
                                  width);
    for (size_t i = 0; i < tensor_size(x); i++) {
        double open = 1 / (1 + exp(-gates.want[i].value));
        real_add(&y.want[i], x.want[i].value * open);
        real_add(&dx.want[i], dy.want[i].value * open);
        real_add(&dgates.want[i], dy.want[i].value * x.want[i].value * open);
        real_add(&dgates.want[i], -dy.want[i].value * x.want[i].value * open * open);
    }
    tensor_expect(rig, "y", y, FP32_ERROR);
    tensor_expect(rig, "dx", dx, FP32_ERROR);
    tensor_expect(rig, "dgates", dgates, FP32_ERROR);
}

static void check_gather(Rig *rig, const void *data) {
    const Shape *shape = data;
    int n = shape->n, width = shape->width;
    int32_t *rows = rig_host(rig, n, sizeof *rows);
    for (int i = 0, row = 1; i < n; i++) {
        rows[i] = row;
        if (rig_below(rig, 2)) row += 1 + rig_below(rig, 2); /* with repeats and gaps */
    }
    Tensor dy = random_input(rig, shape, width), y = tensor_output(rig, AS_ACT, n, width);
    Tensor x = tensor_random(rig, AS_ACT, rows[n - 1] + 2, width, 1);
    Tensor dx = tensor_random(rig, AS_ACT, x.n_rows, width, 1);
    const int32_t *indices = rig_indices(rig, rows, n);
    rig->device->gather_forward(rig->device, y.data, x.data, indices, n, width);
    rig->device->gather_backward(rig->device, dx.data, dy.data, indices, n, width);
    for (int i = 0; i < n; i++) {
        memcpy(tensor_row(y, i), tensor_row(x, rows[i]), width * sizeof(Real));
        real_add_row(tensor_row(dx, rows[i]), (Real){1, 0}, tensor_row(dy, i), width);
    }
    tensor_expect(rig, "y", y, EXACT);
    tensor_expect(rig, "dx", dx, FP32_ERROR);
}

static void check_pool(Rig *rig, const void *data) {
    enum { N_SPANS = 3 };
    const Shape *shape = data;
    int n = shape->n;
    Tensor x = random_input(rig, shape, shape->width);
    Tensor y = tensor_output(rig, AS_FLOAT, N_SPANS, x.width);
    const int32_t firsts[N_SPANS] = {0, n / 2, n - 1}, ends[N_SPANS] = {n, n / 2 + n / 4 + 1, n};
    Spans spans = {N_SPANS, n, rig_indices(rig, firsts, N_SPANS), rig_indices(rig, ends, N_SPANS)};
    rig->device->pool_forward(rig->device, y.data, x.data, &spans, x.width);
    for (int s = 0; s < N_SPANS; s++) {
        Real *sum = tensor_row(y, s);
        for (int r = firsts[s]; r < ends[s]; r++)
            real_add_row(sum, (Real){1, 0}, tensor_row(x, r), x.width);
        double length = sqrt(real_dot(sum, sum, x.width).value);
        for (int i = 0; i < x.width; i++) sum[i] = real_scaled(sum[i], 1 / length);
    }
    tensor_expect(rig, "y", y, FP32_ERROR);
}

const Case row_cases[] = {
    CASE(ON_ALL, rmsnorm, .n = 1, .width = 8),
    CASE(ON_ALL, rmsnorm, .n = 67, .width = 264, .in_place = true),
    CASE(ON_ALL, rmsnorm, .n = 5, .width = 2568, .size = 0.003),
    CASE(ON_GPU, rmsnorm, .n = 1031, .width = 4096),
    CASE(ON_ALL, layernorm, .n = 1, .width = 8),
    CASE(ON_ALL, layernorm, .n = 37, .width = 384, .in_place = true),
    CASE(ON_ALL, layernorm, .n = 3, .width = 2568, .size = 0.003),
    CASE(ON_ALL, swiglu, .n = 1, .width = 8),
    CASE(ON_ALL, swiglu, .n = 35, .width = 1096, .size = 2),
    CASE(ON_ALL, swiglu, .n = 9, .width = 72, .size = 50),
    CASE(ON_GPU, swiglu, .n = 517, .width = 9728),
    CASE(ON_ALL, gelu, .n = 1, .width = 8),
    CASE(ON_ALL, gelu, .n = 21, .width = 1544, .size = 3),
    CASE(ON_ALL, rope, .n = 1, .heads = {1, 1, 64}),
    CASE(ON_ALL, rope, .n = 67, .heads = {9, 3, 64}, .in_place = true),
    CASE(ON_ALL, rope, .n = 5, .heads = {7, 1, 128}),
    CASE(ON_ALL, rope, .n = 19, .heads = {6, 2, 128}, .normed = true, .size = 0.003),
    CASE(ON_ALL, rope, .n = 10, .heads = {2, 2, 64}, .normed = true, .in_place = true),
    CASE(ON_ALL, rope, .n = 9, .heads = {4, 1, 256}, .normed = true, .n_fixed = 192),
    CASE(ON_ALL, rope, .n = 5, .heads = {2, 2, 64}, .in_place = true, .n_fixed = 48),
    CASE(ON_ALL, query_gates, .n = 1, .heads = {1, 1, 64}),
    CASE(ON_ALL, query_gates, .n = 21, .heads = {6, 2, 256}),
    CASE(ON_ALL, sigmoid_gate, .n = 1, .width = 8),
    CASE(ON_ALL, sigmoid_gate, .n = 35, .width = 1096, .size = 3, .in_place = true),
    CASE(ON_CPU, rope, .n = 7, .heads = {4, 2, 32}, .normed = true, .n_fixed = 24),
    CASE(ON_CPU, rope, .n = 7, .heads = {4, 2, 16}, .normed = true),
    CASE(ON_GPU, rope, .n = 700, .heads = {32, 8, 128}, .normed = true),
    CASE(ON_ALL, gather, .n = 1, .width = 8),
    CASE(ON_ALL, gather, .n = 131, .width = 264),
    CASE(ON_ALL, gather, .n = 9, .width = 2568),
    CASE(ON_ALL, pool, .n = 1, .width = 8),
    CASE(ON_ALL, pool, .n = 70, .width = 384),
    CASE(ON_ALL, pool, .n = 9, .width = 2568),
    {0},
};
