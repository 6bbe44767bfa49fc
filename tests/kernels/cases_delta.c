/* Cases for a Gated DeltaNet's operations. */
#include "engine/model/recurrence.h"
#include "tests/kernels/cases.h"
#include "tests/kernels/reference.h"
#include "tests/kernels/trees.h"

typedef struct {
    DeltaHeads heads;
    int n;
    Form form;
    int trunk, run;
    double log_rate; /* added to every head's. At 0, a state lasts for about 100 tokens. */
    bool is_frozen;
} Shape;

/* A chunk's inverse, its updates and its state are each rounded, and so are their gradients. */
enum { FORWARD_ROUNDINGS = 4, BACKWARD_ROUNDINGS = 8 };

typedef struct {
    DeltaNet net;
    HostDelta host;
    int32_t *parents;
    RecurrenceTable table;
    Tensor qkv, gates;
} Layer;

static Layer layer_random(Rig *rig, const Shape *shape, int n) {
    DeltaHeads heads = shape->heads;
    int width = delta_qkv_width(heads), padded = round_up(heads.n_value, 8);
    assert_null(rig->device->check_delta_heads(rig->device, heads));
    rig_reserve(
        rig, (Workload){
                 .max_tokens = n, .delta_heads = heads, .max_chunks = n, .max_backward_chunks = n});
    Layer layer = {.parents = rig_host(rig, n, sizeof(int32_t))};
    HostDelta *host = &layer.host;
    *host = (HostDelta){heads, layer.parents, .eps = 1e-2};
    host->taps = tensor_random(rig, AS_FLOAT, width, CONV_TAPS, 0.5);
    host->log_rates = tensor_random(rig, AS_FLOAT, 1, padded, 0.5);
    for (size_t i = 0; i < tensor_size(host->log_rates); i++)
        host->log_rates.want[i].value += shape->log_rate - 4.5;
    tensor_upload(rig, host->log_rates);
    host->step_bias = tensor_random(rig, AS_FLOAT, 1, padded, 0.5);
    host->norm = tensor_random(rig, AS_FLOAT, 1, heads.value_dim, 1);
    host->dtaps = tensor_random(rig, AS_FLOAT, width, CONV_TAPS, 1);
    host->dlog_rates = tensor_random(rig, AS_FLOAT, 1, padded, 0.1);
    host->dstep_bias = tensor_random(rig, AS_FLOAT, 1, padded, 0.1);
    host->dnorm = tensor_random(rig, AS_FLOAT, 1, heads.value_dim, 1);
    layer.net = (DeltaNet){heads, host->taps.data, host->log_rates.data, host->step_bias.data,
                           .norm = {host->norm.data, NULL, heads.value_dim, (float)host->eps}};
    if (!shape->is_frozen) {
        layer.net.dtaps = host->dtaps.data, layer.net.dnorm = host->dnorm.data;
        layer.net.dlog_rates = host->dlog_rates.data, layer.net.dstep_bias = host->dstep_bias.data;
    }
    layer.qkv = tensor_random(rig, AS_ACT, n, width, 1);
    layer.gates = tensor_random(rig, AS_ACT, n, delta_gates_width(heads), 1);
    Arena arena = {.device = rig->device};
    recurrence_lay_out(&arena, n, n);
    arena = (Arena){rig->device, .memory = rig_poisoned(rig, arena.n_used, 256),
                    .n_bytes = arena.n_used};
    layer.table = recurrence_lay_out(&arena, n, n);
    return layer;
}

static Recurrence plant_trees(Rig *rig, Layer *layer, const Shape *shape) {
    int n = shape->n;
    int32_t *ends = tree_ends(rig, n, shape->form, shape->trunk, shape->run);
    int32_t *positions = rig_host(rig, n, sizeof *positions);
    for (int i = 0; i < n; i++) {
        int parent = i - 1;
        while (parent >= 0 && ends[parent] <= i) parent = layer->parents[parent];
        layer->parents[i] = parent;
        positions[i] = parent < 0 ? 0 : positions[parent] + 1;
    }
    recurrence_add_trees(&layer->table, &(Ids){ends, n, 0}, &(Ids){positions, n, 0});
    Recurrence recurrence = recurrence_send(&layer->table);
    recurrence.ends = rig_indices(rig, ends, n);
    recurrence_free(&layer->table);
    return recurrence;
}

/* The rule's errors pass from token to token, so an element's own terms do not bound them. This
 * adds the mean of its like to each element's squares. */
static void pool_errors(Tensor tensor, int first, int n_columns) {
    double mean = 0;
    for (int r = 0; r < tensor.n_rows; r++)
        for (int c = first; c < first + n_columns; c++)
            mean += tensor_row(tensor, r)[c].squares / tensor.n_rows / n_columns;
    for (int r = 0; r < tensor.n_rows; r++)
        for (int c = first; c < first + n_columns; c++) tensor_row(tensor, r)[c].squares += mean;
}

static void expect_untouched(Tensor tensor, int first, int end) {
    for (int r = 0; r < tensor.n_rows; r++)
        for (int c = first; c < end; c++) tensor_row(tensor, r)[c] = REAL_UNTOUCHED;
}

static void check_delta_conv(Rig *rig, const void *data) {
    const Shape *shape = data;
    Device *device = rig->device;
    Layer layer = layer_random(rig, shape, shape->n);
    Recurrence recurrence = plant_trees(rig, &layer, shape);
    Tensor qkv = layer.qkv, mixed = tensor_output(rig, AS_ACT, shape->n, qkv.width);
    Tensor dmixed = tensor_random(rig, AS_ACT, shape->n, qkv.width, 1);
    Tensor dqkv = tensor_output(rig, AS_ACT, shape->n, qkv.width);
    device->delta_conv_forward(device, mixed.data, NULL, qkv.data, &layer.net, &recurrence);
    device->delta_conv_backward(device, dqkv.data, dmixed.data, qkv.data, &layer.net, &recurrence);
    reference_delta_conv(mixed, qkv, &layer.host);
    reference_delta_conv_backward(dqkv, dmixed, qkv, &layer.host);
    tensor_expect(rig, "mixed", mixed, FP32_ERROR);
    /* The gradient before the activation is kept in `dmixed`. */
    tensor_expect(rig, "dqkv", dqkv, rounding_error(rig, 1));
    if (!shape->is_frozen) tensor_expect(rig, "dtaps", layer.host.dtaps, rounding_error(rig, 1));
}

static void check_delta_rule(Rig *rig, const void *data) {
    const Shape *shape = data;
    Device *device = rig->device;
    DeltaHeads heads = shape->heads;
    int n = shape->n, keys = delta_key_width(heads), values = delta_value_width(heads);
    Layer layer = layer_random(rig, shape, n);
    Recurrence recurrence = plant_trees(rig, &layer, shape);
    Tensor gates = layer.gates, mixed = tensor_output(rig, AS_ACT, n, layer.qkv.width);
    reference_delta_conv(mixed, layer.qkv, &layer.host);
    tensor_upload(rig, mixed);
    float *states =
        rig_poisoned(rig, recurrence.n_slots * delta_state_size(heads) * sizeof(float), 256);
    Tensor out = tensor_output(rig, AS_ACT, n, values);
    device->delta_rule_forward(device, out.data, states, mixed.data, gates.data, &layer.net,
                               &recurrence);
    reference_delta_rule(out, mixed, gates, &layer.host);
    pool_errors(out, 0, values);
    tensor_expect(rig, "out", out, rounding_error(rig, FORWARD_ROUNDINGS));

    Tensor dout = tensor_random(rig, AS_ACT, n, values, 1);
    Tensor dmixed = tensor_output(rig, AS_ACT, n, mixed.width);
    Tensor dgates = tensor_output(rig, AS_ACT, n, gates.width);
    device->delta_rule_backward(device, dmixed.data, dgates.data, states, dout.data, mixed.data,
                                gates.data, &layer.net, &recurrence);
    reference_delta_rule_backward(dmixed, dgates, dout, mixed, gates, &layer.host);
    pool_errors(dmixed, 0, keys);
    pool_errors(dmixed, keys, keys);
    pool_errors(dmixed, 2 * keys, values);
    pool_errors(dgates, delta_b_column(heads), heads.n_value);
    pool_errors(dgates, delta_a_column(heads), heads.n_value);
    expect_untouched(dgates, 0, values);
    double tolerance = rounding_error(rig, BACKWARD_ROUNDINGS);
    tensor_expect(rig, "dmixed", dmixed, tolerance);
    tensor_expect(rig, "dgates", dgates, tolerance);
    if (shape->is_frozen) return;
    tensor_expect(rig, "dlog_rates", layer.host.dlog_rates, tolerance);
    tensor_expect(rig, "dstep_bias", layer.host.dstep_bias, tolerance);
}

/* A part of a sequence in a pass. Its state after token `mark` goes to the slot `snapshot`. */
typedef struct {
    int n, from, to, mark, snapshot;
} Piece;

static void *row_on_device(const Rig *rig, Tensor tensor, int row) {
    return (char *)tensor.data + (size_t)row * tensor.width * rig->device->act_bytes;
}

/* Three passes, which decode, prefill, take snapshots and start from them. */
static void check_delta_sequences(Rig *rig, const void *data) {
    enum { N_PASSES = 3, N_PIECES = 4, N_SLOTS = 7 };
    const Shape *shape = data;
    Device *device = rig->device;
    int run = shape->run, n = 0;
    const Piece passes[N_PASSES][N_PIECES] = {
        {{1, NO_SLOT, 0, -1, 0},
         {2, NO_SLOT, 1, -1, 0},
         {run, NO_SLOT, 2, run / 2, 4},
         {5, NO_SLOT, 3, 4, 5}},
        {{1, 0, 0, -1, 0}, {1, 2, 2, 0, 6}, {2, 3, 3, -1, 0}, {run, 4, 1, -1, 0}},
        {{1, 6, 4, -1, 0}, {1, 3, 3, -1, 0}, {1, 1, 1, -1, 0}, {9, 5, 0, -1, 0}},
    };
    for (int p = 0; p < N_PASSES; p++)
        for (int i = 0; i < N_PIECES; i++) n += passes[p][i].n;
    Layer layer = layer_random(rig, shape, n);
    Tensor mixed = tensor_output(rig, AS_ACT, n, layer.qkv.width);
    Tensor out = tensor_output(rig, AS_ACT, n, delta_value_width(shape->heads));
    Act *tails = tensor_output(rig, AS_ACT, N_SLOTS * CONV_HISTORY, mixed.width).data;
    float *states =
        rig_poisoned(rig, N_SLOTS * delta_state_size(shape->heads) * sizeof(float), 256);
    int32_t last[N_SLOTS] = {0}; /* the token whose state each slot holds */
    for (int p = 0, token = 0; p < N_PASSES; p++) {
        int first = token;
        for (const Piece *piece = passes[p]; piece < passes[p] + N_PIECES; piece++) {
            recurrence_begin_sequence(&layer.table, piece->from);
            for (int i = 0; i < piece->n; i++, token++) {
                layer.parents[token] = i                        ? token - 1
                                       : piece->from == NO_SLOT ? -1
                                                                : last[piece->from];
                recurrence_add_token(&layer.table, i == piece->mark ? piece->snapshot : NO_SLOT);
                if (i == piece->mark) last[piece->snapshot] = token;
            }
            recurrence_end_sequence(&layer.table, piece->to);
            last[piece->to] = token - 1;
        }
        Recurrence recurrence = recurrence_send(&layer.table);
        Act *own = row_on_device(rig, mixed, first);
        device->delta_conv_forward(device, own, tails, row_on_device(rig, layer.qkv, first),
                                   &layer.net, &recurrence);
        device->delta_rule_forward(device, row_on_device(rig, out, first), states, own,
                                   row_on_device(rig, layer.gates, first), &layer.net, &recurrence);
    }
    recurrence_free(&layer.table);
    reference_delta_conv(mixed, layer.qkv, &layer.host);
    tensor_expect(rig, "mixed", mixed, FP32_ERROR);
    reference_delta_rule(out, tensor_as_held(rig, mixed), layer.gates, &layer.host);
    pool_errors(out, 0, out.width);
    tensor_expect(rig, "out", out, rounding_error(rig, FORWARD_ROUNDINGS));
}

static void check_gated_norm(Rig *rig, const void *data) {
    const Shape *shape = data;
    Device *device = rig->device;
    int n = shape->n, width = delta_value_width(shape->heads);
    Layer layer = layer_random(rig, shape, n);
    Tensor x = tensor_random(rig, AS_ACT, n, width, 0.3), y = tensor_output(rig, AS_ACT, n, width);
    Tensor dy = tensor_random(rig, AS_ACT, n, width, 1), dx = tensor_alias(rig, dy);
    Tensor dgates = tensor_output(rig, AS_ACT, n, layer.gates.width);
    device->gated_norm_forward(device, y.data, x.data, layer.gates.data, &layer.net, n);
    device->gated_norm_backward(device, dx.data, dgates.data, x.data, layer.gates.data, &layer.net,
                                n);
    reference_gated_norm(y, dx, dgates, dy, x, layer.gates, &layer.host);
    expect_untouched(dgates, width, dgates.width);
    tensor_expect(rig, "y", y, FP32_ERROR);
    tensor_expect(rig, "dx", dx, FP32_ERROR);
    tensor_expect(rig, "dz", dgates, FP32_ERROR);
    if (!shape->is_frozen) tensor_expect(rig, "dnorm", layer.host.dnorm, FP32_ERROR);
}

const Case delta_cases[] = {
    CASE(ON_ALL, delta_conv, {1, 1, 64, 64}, .n = 1),
    CASE(ON_ALL, delta_conv, {2, 6, 64, 64}, .n = 70, BUSH, .run = 2),
    CASE(ON_ALL, delta_conv, {1, 2, 128, 128}, .n = 21, FOREST, .run = 2, .is_frozen = true),
    CASE(ON_CPU, delta_conv, {3, 3, 8, 24}, .n = 50, BUSH, .run = 3),
    CASE(ON_GPU, delta_conv, {16, 32, 128, 128}, .n = 300, BUSH, .run = 40),
    CASE(ON_ALL, delta_rule, {1, 1, 64, 64}, .n = 1),
    CASE(ON_ALL, delta_rule, {1, 2, 64, 64}, .n = 150),
    CASE(ON_ALL, delta_rule, {2, 2, 128, 128}, .n = 130, BRANCHES, .trunk = 70, .run = 25),
    CASE(ON_ALL, delta_rule, {1, 1, 64, 64}, .n = 260, BRANCHES, .trunk = 64, .run = 65),
    CASE(ON_ALL, delta_rule, {1, 3, 64, 64}, .n = 90, BUSH, .run = 7, .log_rate = 2),
    CASE(ON_ALL, delta_rule, {1, 1, 128, 128}, .n = 100, FOREST, .run = 43, .is_frozen = true),
    /* A state is gone within a token, and a chunk's decay is far below the least float. */
    CASE(ON_ALL, delta_rule, {1, 1, 64, 64}, .n = 100, .log_rate = 6.5),
    CASE(ON_CPU, delta_rule, {3, 9, 8, 24}, .n = 140, BUSH, .run = 30),
    CASE(ON_CPU, delta_rule, {1, 1, 256, 40}, .n = 70, BUSH, .run = 9),
    CASE(ON_GPU, delta_rule, {16, 32, 128, 128}, .n = 700, BUSH, .run = 150),
    CASE(ON_ALL, delta_sequences, {1, 2, 64, 64}, .run = 150),
    CASE(ON_ALL, delta_sequences, {2, 2, 128, 128}, .run = 30, .log_rate = 2),
    CASE(ON_CPU, delta_sequences, {3, 9, 24, 8}, .run = 64),
    CASE(ON_GPU, delta_sequences, {16, 32, 128, 128}, .run = 400),
    CASE(ON_ALL, gated_norm, {1, 1, 64, 64}, .n = 1, .is_frozen = true),
    CASE(ON_ALL, gated_norm, {3, 9, 128, 128}, .n = 37),
    CASE(ON_CPU, gated_norm, {1, 3, 8, 24}, .n = 70),
    CASE(ON_GPU, gated_norm, {16, 32, 128, 128}, .n = 700),
    {0},
};
