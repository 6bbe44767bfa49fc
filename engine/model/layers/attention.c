/* attention.c: the attention block, over token trees or over the KV cache. */
#include "engine/model/layers/layers.h"

enum { QKV, OUTPUT };
enum { INPUT_NORM, QUERY_NORM, KEY_NORM };
enum {
    PROJECTED, /* queries, keys and values before RoPE */
    ROTATED,   /* after it; the same buffer unless the backward pass needs both */
    ATTENDED,
    LSE,
    GATES,
    WITH_GATES, /* the QKV Linear's output, or its gradient */
    GATED,      /* the output Linear's input; going back, then the gates' gradient */
    DATTENDED,
    DQKV,
};

static bool is_gated(const DecoderShape *shape, const BlockShape *block) {
    return block->linears[QKV].widths[0] > heads_query_width(shape->heads);
}

static void take_kept(BlockBuffers *buffers, Arena *arena, const BufferSizes *sizes) {
    Heads heads = sizes->shape->heads;
    int n = sizes->max_tokens;
    void **own = buffers->own;
    own[ROTATED] = own[PROJECTED] = arena_acts(arena, n, heads_qkv_width(heads));
    if (sizes->goes_back && sizes->shape->has_head_norms)
        own[PROJECTED] = arena_acts(arena, n, heads_qkv_width(heads));
    own[ATTENDED] = arena_acts(arena, n, heads_query_width(heads));
    own[LSE] = ARENA_ARRAY(arena, float, (size_t)n *(size_t)heads.n_query);
    if (is_gated(sizes->shape, sizes->block))
        own[GATES] = arena_acts(arena, n, heads_query_width(heads));
}

static void take_scratch(BlockBuffers *buffers, Arena *arena, const BufferSizes *sizes) {
    Heads heads = sizes->shape->heads;
    int n = sizes->max_tokens;
    void **own = buffers->own;
    if (is_gated(sizes->shape, sizes->block)) {
        own[WITH_GATES] = arena_acts(arena, n, heads_qkv_width(heads) + heads_query_width(heads));
        own[GATED] = arena_acts(arena, n, heads_query_width(heads));
    }
    if (!sizes->goes_back) return;
    own[DATTENDED] = arena_acts(arena, n, heads_query_width(heads));
    own[DQKV] = arena_acts(arena, n, heads_qkv_width(heads));
}

static Rope rope_of(const Stage *stage) {
    const DecoderShape *shape = stage->shape;
    return (Rope){.heads = shape->heads,
                  .n_fixed = shape->heads.dim - shape->rotary_dim,
                  .table = stage->rope_table,
                  .query_weight = stage->block->vectors[QUERY_NORM],
                  .key_weight = stage->block->vectors[KEY_NORM],
                  .eps = shape->eps};
}

static void attend(const Stage *stage) {
    Device *device = stage->device;
    const PassTokens *tokens = stage->tokens;
    const Paging *paging = tokens->paging;
    void *const *own = stage->buffers->own;
    Rope rope = rope_of(stage);
    if (!paging) {
        Act *rotated = own[stage->goes_back ? ROTATED : PROJECTED];
        device->rope_forward(device, rotated, own[PROJECTED], tokens->positions, &rope, tokens->n);
        device->tree_attention_forward(device, own[ATTENDED], own[LSE], rotated, tokens->ends,
                                       rope.heads, tokens->n);
        return;
    }
    Act *kv =
        act_at(device, paging->kv, stage->block->cache_before.page_acts * (size_t)paging->n_pages);
    fused_rope_store(device, kv, own[PROJECTED], tokens->positions, paging->token_pages, &rope,
                     tokens->n);
    device->paged_attention(device, own[ATTENDED], own[PROJECTED], kv, &paging->batch, rope.heads);
}

/* The output Linear's input. */
static const Act *apply_gates(const Stage *stage) {
    void *const *own = stage->buffers->own;
    if (!own[GATES]) return own[ATTENDED];
    stage->device->sigmoid_gate_forward(stage->device, own[GATED], own[ATTENDED], own[GATES],
                                        stage->tokens->n, heads_query_width(stage->shape->heads));
    return own[GATED];
}

static void forward(const Stage *stage, Act *y, const Act *x) {
    Device *device = stage->device;
    void *const *own = stage->buffers->own;
    Projection qkv = stage_projection(stage, QKV), output = stage_projection(stage, OUTPUT);
    Norm norm = stage_norm(stage);
    int n = stage->tokens->n;

    fused_normed_linear_forward(device, own[own[GATES] ? WITH_GATES : PROJECTED], stage->normed, x,
                                &norm, &qkv, n);
    if (own[GATES])
        device->move_query_gates(device, own[WITH_GATES], own[PROJECTED], own[GATES],
                                 stage->shape->heads, n, false);
    attend(stage);
    projection_forward(device, y, apply_gates(stage), x, &output, n);
}

/* The heads' norms, if they are trained, need the gradient from between RoPE and themselves. */
static void rope_backward(const Stage *stage, Act *dqkv, const Act *qkv) {
    Device *device = stage->device;
    const PassTokens *tokens = stage->tokens;
    Rope rope = rope_of(stage);
    if (rope.query_weight && stage_vector_gradient(stage, QUERY_NORM)) {
        Heads heads = rope.heads;
        Rope turning = {.heads = heads, .n_fixed = rope.n_fixed, .table = rope.table};
        Norm norm = {.width = heads.dim, .eps = rope.eps};
        size_t keys = (size_t)heads_query_width(heads);
        device->rope_backward(device, dqkv, NULL, tokens->positions, &turning, tokens->n);
        device->rmsnorm_gradient(device, stage_vector_gradient(stage, QUERY_NORM), dqkv, qkv, &norm,
                                 (Strided){tokens->n, heads.n_query, heads_qkv_width(heads)});
        device->rmsnorm_gradient(device, stage_vector_gradient(stage, KEY_NORM),
                                 act_at(device, dqkv, keys), act_at(device, qkv, keys), &norm,
                                 (Strided){tokens->n, heads.n_kv, heads_qkv_width(heads)});
        rope.n_fixed = heads.dim;
    }
    device->rope_backward(device, dqkv, qkv, tokens->positions, &rope, tokens->n);
}

static void backward(const Stage *stage, Act *dx, const Act *x) {
    Device *device = stage->device;
    void *const *own = stage->buffers->own;
    Heads heads = stage->shape->heads;
    Projection output = stage_projection(stage, OUTPUT);
    Norm norm = stage_norm(stage);
    int n = stage->tokens->n;

    projection_backward(device, own[DATTENDED], dx, apply_gates(stage), &output, n);
    if (own[GATES])
        device->sigmoid_gate_backward(device, own[DATTENDED], own[GATED], own[DATTENDED],
                                      own[ATTENDED], own[GATES], n, heads_query_width(heads));
    device->tree_attention_backward(device, own[DQKV], own[DATTENDED], own[ATTENDED], own[LSE],
                                    own[ROTATED], stage->tokens->ends, heads, n);
    rope_backward(stage, own[DQKV], own[PROJECTED]);
    if (own[GATES])
        device->move_query_gates(device, own[WITH_GATES], own[DQKV], own[GATED], heads, n, true);
    device->rmsnorm_forward(device, stage->normed, x, &norm, n);
    stage_input_backward(stage, dx, own[own[GATES] ? WITH_GATES : DQKV], x, QKV);
}

BlockShape attention_block(const DecoderShape *shape, AttentionTraits traits) {
    static const BlockKind KIND = {take_kept, take_scratch, forward, backward};
    Heads heads = shape->heads;
    int d_model = shape->d_model, d_query = heads_query_width(heads),
        d_key = heads.n_kv * heads.dim;
    return (BlockShape){
        .kind = &KIND,
        .n_linears = 2,
        .linears =
            {[QKV] = {d_model,
                      3,
                      {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                      {traits.is_gated ? 2 * d_query : d_query, d_key, d_key},
                      traits.has_qkv_bias},
             [OUTPUT] = {d_query, 1, {"self_attn.o_proj"}, {d_model}, traits.has_output_bias}},
        .n_vectors = shape->has_head_norms ? 3 : 1,
        .vectors = {[INPUT_NORM] = shape_norm(shape, "input_layernorm.weight", d_model),
                    [QUERY_NORM] = shape_norm(shape, "self_attn.q_norm.weight", heads.dim),
                    [KEY_NORM] = shape_norm(shape, "self_attn.k_norm.weight", heads.dim)},
        .cache = {.page_acts = (size_t)heads_kv_width(heads)}};
}
