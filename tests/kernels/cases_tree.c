/* Cases for attention over token trees and over spans. */
#include "tests/kernels/cases.h"
#include "tests/kernels/reference.h"
#include "tests/kernels/trees.h"

enum { MAX_SPANS = 8 };

typedef struct {
    Heads heads;
    int n;
    Form form;
    int trunk, run;
    double size; /* of queries, keys and values, if not 1; scores grow with its square */
    int spans[MAX_SPANS];
    Optimisations without;
    bool small_tiles;
} Shape;

/* The most keys that a token sees. */
static int find_depth(const int32_t *ends, int n) {
    int deepest = 0;
    for (int i = 0; i < n; i++) {
        int depth = 0;
        for (int j = 0; j <= i; j++) depth += ends[j] > i;
        if (depth > deepest) deepest = depth;
    }
    return deepest;
}

static void check_tree_attention(Rig *rig, const void *data) {
    const Shape *shape = data;
    Device *device = rig->device;
    Heads heads = shape->heads;
    int n = shape->n;
    double size = shape->size > 0 ? shape->size : 1;
    rig_switch_off(rig, shape->without);
    assert_null(device->check_heads(device, heads));
    device->caps.small_tiles |= shape->small_tiles;
    const int32_t *ends = tree_ends(rig, n, shape->form, shape->trunk, shape->run);
    rig_reserve(rig, (Workload){.max_tokens = n,
                                .max_context = find_depth(ends, n),
                                .heads = heads,
                                .max_backward_tokens = n});
    const int32_t *device_ends = rig_indices(rig, ends, n);
    Tensor qkv = tensor_random(rig, AS_ACT, n, heads_qkv_width(heads), size);
    Tensor out = tensor_output(rig, AS_ACT, n, heads_query_width(heads));
    Tensor lse = tensor_output(rig, AS_FLOAT, n, heads.n_query);
    /* An absolute error in a score, which grows with the score, is a relative one in its weight. */
    double score_error = FP32_ERROR * (size * size - 1) / 4;

    device->tree_attention_forward(device, out.data, lse.data, qkv.data, device_ends, heads, n);
    reference_tree(out, lse, qkv, ends, heads);
    /* One key too many or too few moves `lse` by its weight, about 1 / n. */
    tensor_expect(rig, "lse", lse, FP32_ERROR + score_error);
    /* Weights are rounded on their way into the tensor cores. */
    tensor_expect(rig, "out", out, rounding_error(rig, 1) + score_error);

    Tensor dout = tensor_random(rig, AS_ACT, n, out.width, 1);
    Tensor dqkv = tensor_output(rig, AS_ACT, n, qkv.width);
    device->tree_attention_backward(device, dqkv.data, dout.data, out.data, lse.data, qkv.data,
                                    device_ends, heads, n);
    reference_tree_backward(dqkv, dout, qkv, ends, heads);
    /* So are their gradients, which also depend on the rounded `out`. */
    tensor_expect(rig, "dqkv", dqkv, rounding_error(rig, 2) + score_error);
}

static void check_span_attention(Rig *rig, const void *data) {
    const Shape *shape = data;
    Heads heads = shape->heads;
    int32_t bounds[MAX_SPANS + 1] = {0};
    Spans spans = {0};
    for (int s = 0; s < MAX_SPANS && shape->spans[s]; s++, spans.n_spans++) {
        bounds[s + 1] = bounds[s] + shape->spans[s];
        if (shape->spans[s] > spans.max_length) spans.max_length = shape->spans[s];
    }
    int n = bounds[spans.n_spans];
    rig_reserve(rig, (Workload){.max_tokens = n, .max_context = spans.max_length, .heads = heads});
    spans.firsts = rig_indices(rig, bounds, spans.n_spans);
    spans.ends = rig_indices(rig, bounds + 1, spans.n_spans);
    Tensor qkv = tensor_random(rig, AS_ACT, n, heads_qkv_width(heads), 1);
    Tensor out = tensor_output(rig, AS_ACT, n, heads_query_width(heads));
    rig->device->span_attention(rig->device, out.data, qkv.data, &spans, heads);

    int32_t *rows = rig_host(rig, n, sizeof *rows);
    for (int i = 0; i < n; i++) rows[i] = i;
    for (int s = 0; s < spans.n_spans; s++) {
        Context context = {heads, qkv, rows + bounds[s], shape->spans[s]};
        for (int i = bounds[s]; i < bounds[s + 1]; i++)
            reference_attend(tensor_row(out, i), NULL, tensor_row(qkv, i), &context);
    }
    tensor_expect(rig, "out", out, rounding_error(rig, 1));
}

const Case tree_cases[] = {
    CASE(ON_ALL, tree_attention, {1, 1, 64}, .n = 1),
    CASE(ON_ALL, tree_attention, {2, 2, 128}, .n = 17),
    CASE(ON_ALL, tree_attention, {1, 1, 64}, .n = 64),
    CASE(ON_ALL, tree_attention, {1, 1, 64}, .n = 65),
    CASE(ON_ALL, tree_attention, {6, 2, 64}, .n = 65),
    CASE(ON_ALL, tree_attention, {1, 1, 128}, .n = 193),
    CASE(ON_ALL, tree_attention, {2, 1, 64}, .n = 70, LONERS),
    CASE(ON_ALL, tree_attention, {1, 1, 64}, .n = 256, FOREST, .run = 64),
    CASE(ON_ALL, tree_attention, {3, 1, 128}, .n = 150, FOREST, .run = 43),
    CASE(ON_ALL, tree_attention, {1, 1, 64}, .n = 391, BRANCHES, .trunk = 70, .run = 150),
    CASE(ON_ALL, tree_attention, {1, 1, 64}, .n = 260, BRANCHES, .trunk = 64, .run = 63),
    CASE(ON_ALL, tree_attention, {2, 1, 128}, .n = 260, BRANCHES, .trunk = 1, .run = 64),
    CASE(ON_ALL, tree_attention, {7, 1, 64}, .n = 135, BUSH, .run = 4),
    CASE(ON_ALL, tree_attention, {2, 2, 64}, .n = 333, BUSH, .run = 25),
    CASE(ON_ALL, tree_attention, {7, 1, 128}, .n = 79, BUSH, .run = 12),
    CASE(ON_ALL, tree_attention, {2, 1, 64}, .n = 140, BUSH, .run = 40, .size = 6),
    CASE(ON_ALL, tree_attention, {1, 1, 64}, .n = 2200, BRANCHES, .trunk = 9, .run = 21),
    CASE(ON_ALL, tree_attention, {1, 1, 64}, .n = 2190, FOREST, .run = 32),
    CASE(ON_ALL, tree_attention, {10, 5, 128}, .n = 9),
    /* A tile of keys needs its mask for one query alone: a block's last, then a block's first. */
    CASE(ON_ALL, tree_attention, {1, 1, 64}, .n = 260, FOREST, .run = 255),
    CASE(ON_ALL, tree_attention, {33, 1, 64}, .n = 66),
    CASE(ON_ALL, tree_attention, {2, 1, 64}, .n = 150, BUSH, .run = 30, .without.pipelining = true),
    /* The last token is alone in the second half of its tile of keys. */
    CASE(ON_ALL, tree_attention, {2, 1, 128}, .n = 161, .without.pipelining = true),
    CASE(ON_ALL, tree_attention, {4, 1, 256}, .n = 100, BUSH, .run = 20),
    CASE(ON_ALL, tree_attention, {1, 1, 256}, .n = 200, BRANCHES, .trunk = 70, .run = 47,
         .without.pipelining = true),
    CASE(ON_ALL, tree_attention, {3, 1, 128}, .n = 150, BUSH, .run = 20, .small_tiles = true),
    CASE(ON_ALL, tree_attention, {1, 1, 128}, .n = 130, FOREST, .run = 127, .small_tiles = true,
         .without.pipelining = true),
    /* Shallow for their size, so that CUDA's backward pass takes the heads in rounds: 4 and 3. */
    CASE(ON_ALL, tree_attention, {7, 1, 64}, .n = 260, BRANCHES, .trunk = 2, .run = 61),
    /* The last tile of keys has no second half. */
    CASE(ON_ALL, tree_attention, {1, 1, 256}, .n = 71),
    /* And here its keys in bands. */
    CASE(ON_ALL, tree_attention, {2, 1, 64}, .n = 700, BRANCHES, .trunk = 3, .run = 51),
    /* A tile of keys is seen by just half of a tile of queries. */
    CASE(ON_ALL, tree_attention, {1, 1, 64}, .n = 150, FOREST, .run = 96),
    CASE(ON_GPU, tree_attention, {16, 4, 256}, .n = 900, BRANCHES, .trunk = 200, .run = 230),
    CASE(ON_CPU, tree_attention, {4, 2, 16}, .n = 50, BUSH, .run = 6),
    CASE(ON_CPU, tree_attention, {3, 1, 24}, .n = 90, BUSH, .run = 30),
    CASE(ON_CPU, tree_attention, {61, 1, 8}, .n = 20, BUSH, .run = 6),
    CASE(ON_GPU, tree_attention, {14, 2, 64}, .n = 1500, BUSH, .run = 150),
    CASE(ON_GPU, tree_attention, {32, 8, 128}, .n = 900, BRANCHES, .trunk = 200, .run = 230),
    CASE(ON_GPU, tree_attention, {2, 1, 128}, .n = 2100),
    CASE(ON_ALL, span_attention, {1, 1, 8}, .spans = {1}),
    CASE(ON_ALL, span_attention, {3, 3, 32}, .spans = {5, 1, 70, 33}),
    CASE(ON_ALL, span_attention, {4, 2, 24}, .spans = {17, 2}),
    CASE(ON_ALL, span_attention, {1, 1, 128}, .spans = {3, 131}),
    CASE(ON_GPU, span_attention, {12, 12, 32}, .spans = {512, 9, 256, 100}),
    {0},
};
