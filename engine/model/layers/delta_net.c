/* delta_net.c: the Gated DeltaNet block. Its convolution and norms are cheap to repeat. */
#include "engine/model/layers/layers.h"

enum { QKV, GATES, OUTPUT };
enum { INPUT_NORM, TAPS, LOG_RATES, STEP_BIAS, OUTPUT_NORM };
enum {
    PROJECTED, /* the QKV Linear's output */
    GATE_INPUTS,
    RECALLED, /* the delta rule's output */
    MIXED,    /* the convolution's; going back, then the gradient of PROJECTED */
    GATED,
    FORK_STATES,
    DRECALLED,
    DMIXED,
    DGATES,
};

static void take_kept(BlockBuffers *buffers, Arena *arena, const BufferSizes *sizes) {
    DeltaHeads heads = sizes->shape->delta_heads;
    buffers->own[PROJECTED] = arena_acts(arena, sizes->max_tokens, delta_qkv_width(heads));
    buffers->own[GATE_INPUTS] = arena_acts(arena, sizes->max_tokens, delta_gates_width(heads));
    buffers->own[RECALLED] = arena_acts(arena, sizes->max_tokens, delta_value_width(heads));
}

static void take_scratch(BlockBuffers *buffers, Arena *arena, const BufferSizes *sizes) {
    DeltaHeads heads = sizes->shape->delta_heads;
    int n = sizes->max_tokens;
    void **own = buffers->own;
    own[MIXED] = arena_acts(arena, n, delta_qkv_width(heads));
    own[GATED] = arena_acts(arena, n, delta_value_width(heads));
    own[FORK_STATES] = ARENA_ARRAY(arena, float, (size_t)sizes->max_forks *delta_state_size(heads));
    if (!sizes->goes_back) return;
    own[DRECALLED] = arena_acts(arena, n, delta_value_width(heads));
    own[DMIXED] = arena_acts(arena, n, delta_qkv_width(heads));
    own[DGATES] = arena_acts(arena, n, delta_gates_width(heads));
}

DeltaNet delta_net_of(const DecoderShape *shape, const Block *block) {
    DeltaHeads heads = shape->delta_heads;
    return (DeltaNet){.heads = heads,
                      .taps = block->vectors[TAPS],
                      .log_rates = block->vectors[LOG_RATES],
                      .step_bias = block->vectors[STEP_BIAS],
                      .norm = {.weight = block->vectors[OUTPUT_NORM],
                               .width = heads.value_dim,
                               .eps = shape->eps}};
}

static void forward(const Stage *stage, Act *y, const Act *x) {
    Device *device = stage->device;
    void *const *own = stage->buffers->own;
    const Recurrence *recurrence = &stage->tokens->recurrence;
    const Paging *paging = stage->tokens->paging;
    Projection qkv = stage_projection(stage, QKV), gates = stage_projection(stage, GATES),
               output = stage_projection(stage, OUTPUT);
    Norm norm = stage_norm(stage);
    DeltaNet net = delta_net_of(stage->shape, stage->block);
    int n = stage->tokens->n;
    float *states = own[FORK_STATES];
    Act *tails = NULL;
    if (paging) {
        CacheSize before = stage->block->cache_before;
        states = paging->states + before.state_floats * (size_t)paging->n_slots;
        tails = act_at(device, paging->tails, before.tail_acts * (size_t)paging->n_slots);
    }

    fused_normed_linear_forward(device, own[PROJECTED], stage->normed, x, &norm, &qkv, n);
    projection_forward(device, own[GATE_INPUTS], stage->normed, NULL, &gates, n);
    device->delta_conv_forward(device, own[MIXED], tails, own[PROJECTED], &net, recurrence);
    device->delta_rule_forward(device, own[RECALLED], states, own[MIXED], own[GATE_INPUTS], &net,
                               recurrence);
    device->gated_norm_forward(device, own[GATED], own[RECALLED], own[GATE_INPUTS], &net, n);
    projection_forward(device, y, own[GATED], x, &output, n);
}

static void backward(const Stage *stage, Act *dx, const Act *x) {
    Device *device = stage->device;
    void *const *own = stage->buffers->own;
    const Recurrence *recurrence = &stage->tokens->recurrence;
    Projection output = stage_projection(stage, OUTPUT);
    Norm norm = stage_norm(stage);
    DeltaNet net = delta_net_of(stage->shape, stage->block);
    net.dtaps = stage_vector_gradient(stage, TAPS);
    net.dlog_rates = stage_vector_gradient(stage, LOG_RATES);
    net.dstep_bias = stage_vector_gradient(stage, STEP_BIAS);
    net.dnorm = stage_vector_gradient(stage, OUTPUT_NORM);
    int n = stage->tokens->n;

    device->gated_norm_forward(device, own[GATED], own[RECALLED], own[GATE_INPUTS], &net, n);
    projection_backward(device, own[DRECALLED], dx, own[GATED], &output, n);
    device->gated_norm_backward(device, own[DRECALLED], own[DGATES], own[RECALLED],
                                own[GATE_INPUTS], &net, n);
    device->delta_conv_forward(device, own[MIXED], NULL, own[PROJECTED], &net, recurrence);
    device->delta_rule_backward(device, own[DMIXED], own[DGATES], own[FORK_STATES], own[DRECALLED],
                                own[MIXED], own[GATE_INPUTS], &net, recurrence);
    device->delta_conv_backward(device, own[MIXED], own[DMIXED], own[PROJECTED], &net, recurrence);
    device->rmsnorm_forward(device, stage->normed, x, &norm, n);
    stage_input_backward(stage, dx, own[MIXED], x, QKV);
    stage_input_backward(stage, dx, own[DGATES], x, GATES);
}

BlockShape delta_net_block(const DecoderShape *shape) {
    static const BlockKind KIND = {take_kept, take_scratch, forward, backward};
    DeltaHeads heads = shape->delta_heads;
    int d_model = shape->d_model, d_qkv = delta_qkv_width(heads),
        d_value = delta_value_width(heads);
    return (BlockShape){
        .kind = &KIND,
        .n_linears = 3,
        .linears = {[QKV] = {d_model, 1, {"linear_attn.in_proj_qkv"}, {d_qkv}, false},
                    [GATES] = {d_model,
                               3,
                               {"linear_attn.in_proj_z", "linear_attn.in_proj_b",
                                "linear_attn.in_proj_a"},
                               {d_value, heads.n_value, heads.n_value},
                               false},
                    [OUTPUT] = {d_value, 1, {"linear_attn.out_proj"}, {d_model}, false}},
        .n_vectors = 5,
        .vectors = {[INPUT_NORM] = shape_norm(shape, "input_layernorm.weight", d_model),
                    [TAPS] = {.name = "linear_attn.conv1d.weight",
                              .width = d_qkv,
                              .n_taps = CONV_TAPS},
                    [LOG_RATES] = {.name = "linear_attn.A_log", .width = heads.n_value},
                    [STEP_BIAS] = {.name = "linear_attn.dt_bias", .width = heads.n_value},
                    [OUTPUT_NORM] = {.name = "linear_attn.norm.weight", .width = heads.value_dim}},
        .cache = {.state_floats = delta_state_size(heads),
                  .tail_acts = CONV_HISTORY * (size_t)d_qkv}};
}
