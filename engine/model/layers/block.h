/* block.h: the interface between a pass and the kinds of block. A kind is one file here, which
 * names its weights, takes its buffers, and computes forward and backward. */
#ifndef MODEL_LAYERS_BLOCK_H
#define MODEL_LAYERS_BLOCK_H
#include "engine/model/shape.h"
#include "kernels/fused.h"

/* Weights on the device, in the order of the shape's. */
typedef struct {
    const BlockShape *shape;
    Linear linears[MAX_BLOCK_LINEARS];
    const float *vectors[MAX_BLOCK_VECTORS];
    /* Among the decoder's parameters. */
    size_t linear_offsets[MAX_BLOCK_LINEARS], vector_offsets[MAX_BLOCK_VECTORS];
    CacheSize cache_before; /* of all earlier blocks */
} Block;

/* The caches, as a prefill or decode pass uses them; all device memory. Each block has its own part
 * of each, which is [n_pages] or [n_slots] of its CacheSize. */
typedef struct {
    Act *kv, *tails;
    float *states;
    int n_pages, n_slots;
    const int32_t *token_pages; /* where each token's keys go, or -1 if they are there already */
    PagedBatch batch;
} Paging;

/* The tokens of a pass, on the device. */
typedef struct {
    int n;
    int32_t *ids, *positions;
    int32_t *ends;         /* of trees */
    const Paging *paging;  /* NULL for trees */
    Recurrence recurrence; /* if the decoder has recurrent state */
} PassTokens;

/* What a block's buffers must hold. */
typedef struct {
    const DecoderShape *shape;
    const BlockShape *block;
    int max_tokens;
    int max_forks; /* the slots of recurrent state that trees may use */
    bool goes_back;
} BufferSizes;

enum { MAX_BLOCK_BUFFERS = 10 };

typedef struct {
    void *own[MAX_BLOCK_BUFFERS]; /* each kind has its names for these */
    Act *lora_hiddens[MAX_BLOCK_LINEARS];
} BlockBuffers;

/* One block in one pass. */
typedef struct {
    Device *device;
    const DecoderShape *shape;
    const float *rope_table;
    const Block *block;
    const Lora *loras; /* one for each Linear, or NULL */
    const BlockBuffers *buffers;
    const PassTokens *tokens; /* a feed-forward block may get only their number */
    Act *normed, *dnormed;    /* [n, d_model], scratch */
    bool goes_back;           /* a backward pass will read what the forward pass keeps */

    /* Going back: the gradient, laid out as `lora_params` if there are LoRAs, and otherwise as the
     * decoder's parameters. */
    float *grads;
    const float *lora_params;
    bool needs_dx;
} Stage;

struct BlockKind {
    /* Takes the buffers that the forward pass leaves for the backward pass. */
    void (*take_kept)(BlockBuffers *buffers, Arena *arena, const BufferSizes *sizes);
    /* Takes those that last only for one call, and which all blocks therefore share. */
    void (*take_scratch)(BlockBuffers *buffers, Arena *arena, const BufferSizes *sizes);
    /* y = x + the block's output; `y` may be `x`. A feed-forward block may get no `y`, and then
     * stops once it has what the backward pass needs, but for its last Linear's `lora_hidden`. */
    void (*forward)(const Stage *stage, Act *y, const Act *x);
    /* Turns `dx` from the gradient of y into that of x, or into junk without `needs_dx`. */
    void (*backward)(const Stage *stage, Act *dx, const Act *x);
};

/* Of the block's input. */
static inline Norm stage_norm(const Stage *stage) {
    return (Norm){.weight = stage->block->vectors[0],
                  .width = stage->shape->d_model,
                  .eps = stage->shape->eps};
}

/* NULL if the vector is frozen. */
static inline float *stage_vector_gradient(const Stage *stage, int vector) {
    return stage->grads && !stage->loras ? stage->grads + stage->block->vector_offsets[vector]
                                         : NULL;
}

static inline Projection stage_projection(const Stage *stage, int linear) {
    Projection projection = {.linear = &stage->block->linears[linear],
                             .lora = stage->loras ? &stage->loras[linear] : NULL,
                             .lora_hidden = stage->buffers->lora_hiddens[linear]};
    if (stage->grads && projection.lora) {
        projection.da = stage->grads + (projection.lora->a - stage->lora_params);
        projection.db = stage->grads + (projection.lora->b - stage->lora_params);
    } else if (stage->grads) {
        projection.dweight = stage->grads + stage->block->linear_offsets[linear];
    }
    return projection;
}

/* Adds to `dx` what comes back through a Linear that reads the block's norm, whose output is in
 * `normed`. */
static inline void stage_input_backward(const Stage *stage, Act *dx, const Act *dy, const Act *x,
                                        int linear) {
    Projection projection = stage_projection(stage, linear);
    Norm norm = stage_norm(stage);
    int n = stage->tokens->n;
    projection_backward(stage->device, stage->needs_dx ? stage->dnormed : NULL, dy, stage->normed,
                        &projection, n);
    if (stage->needs_dx)
        norm_backward(stage->device, dx, stage_vector_gradient(stage, 0), stage->dnormed, x, &norm,
                      n);
}

#endif
