/* mlp.c: the feed-forward block. Its norm and SwiGLU are cheap to repeat, so it keeps neither. */
#include "engine/model/layers/layers.h"

enum { GATE_UP, DOWN };
enum { INNER, GATED, DINNER, DGATED };

static void take_kept(BlockBuffers *buffers, Arena *arena, const BufferSizes *sizes) {
    buffers->own[INNER] = arena_acts(arena, sizes->max_tokens, 2 * sizes->shape->d_ffn);
}

static void take_scratch(BlockBuffers *buffers, Arena *arena, const BufferSizes *sizes) {
    buffers->own[GATED] = arena_acts(arena, sizes->max_tokens, sizes->shape->d_ffn + FOLD_COLUMNS);
    if (!sizes->goes_back) return;
    buffers->own[DINNER] = arena_acts(arena, sizes->max_tokens, 2 * sizes->shape->d_ffn);
    buffers->own[DGATED] = arena_acts(arena, sizes->max_tokens, sizes->shape->d_ffn);
}

static Mlp mlp_of(const Stage *stage, const Norm *norm) {
    void *const *own = stage->buffers->own;
    return (Mlp){.norm = norm,
                 .dnorm = stage_vector_gradient(stage, 0),
                 .gate_up = stage_projection(stage, GATE_UP),
                 .down = stage_projection(stage, DOWN),
                 .normed = stage->normed,
                 .dnormed = stage->dnormed,
                 .inner = own[INNER],
                 .dinner = own[DINNER],
                 .gated = own[GATED],
                 .dgated = own[DGATED]};
}

static void forward(const Stage *stage, Act *y, const Act *x) {
    Norm norm = stage_norm(stage);
    Mlp mlp = mlp_of(stage, &norm);
    fused_mlp_forward(stage->device, y, x, &mlp, stage->tokens->n);
}

static void backward(const Stage *stage, Act *dx, const Act *x) {
    Norm norm = stage_norm(stage);
    Mlp mlp = mlp_of(stage, &norm);
    fused_mlp_backward(stage->device, dx, x, &mlp, stage->tokens->n);
}

BlockShape mlp_block(const DecoderShape *shape, bool has_bias) {
    static const BlockKind KIND = {take_kept, take_scratch, forward, backward};
    int d_model = shape->d_model, d_ffn = shape->d_ffn;
    return (BlockShape){
        .kind = &KIND,
        .n_linears = 2,
        .linears =
            {[GATE_UP] = {d_model, 2, {"mlp.gate_proj", "mlp.up_proj"}, {d_ffn, d_ffn}, has_bias},
             [DOWN] = {d_ffn, 1, {"mlp.down_proj"}, {d_model}, has_bias}},
        .n_vectors = 1,
        .vectors = {shape_norm(shape, "post_attention_layernorm.weight", d_model)}};
}
