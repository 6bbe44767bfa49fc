/* shape.h: a decoder's structure, as its family reads it from config.json. Each layer is two
 * blocks, a mixer of tokens and then a feed-forward block, and each block adds to its input. */
#ifndef MODEL_SHAPE_H
#define MODEL_SHAPE_H
#include "engine/model/weights.h"

enum { MAX_LAYERS = 1024, MAX_HEAD_DIM = 256 };
enum { MAX_BLOCK_LINEARS = 3, MAX_BLOCK_VECTORS = 5, MAX_MIXERS = 2 };

/* What a block keeps between the passes of inference. */
typedef struct {
    size_t page_acts;               /* for each token */
    size_t state_floats, tail_acts; /* for each slot of recurrent state */
} CacheSize;

typedef struct BlockKind BlockKind; /* see layers/block.h */

typedef struct {
    const BlockKind *kind;
    int n_linears, n_vectors;
    LinearShape linears[MAX_BLOCK_LINEARS];
    VectorShape vectors[MAX_BLOCK_VECTORS]; /* the first is the weight of its input's norm */
    CacheSize cache;
} BlockShape;

/* A block's last Linear adds to the block's input, and so gains by folding: see Matrix. */
static inline bool block_folds(const BlockShape *block, int linear) {
    return linear == block->n_linears - 1 && !block->linears[linear].has_bias;
}

typedef struct {
    int n_layers, d_model, d_ffn, n_vocab, max_positions;
    Heads heads;
    DeltaHeads delta_heads; /* all zeros with no DeltaNet */
    float eps;
    float norm_shift; /* an RMSNorm multiplies by its stored weight plus this */
    bool has_head_norms, is_tied;

    int rotary_dim;                      /* the elements of a head that RoPE turns */
    float frequencies[MAX_HEAD_DIM / 2]; /* in radians per position */
    float rope_scale;                    /* of its cosines and sines */

    BlockShape mixers[MAX_MIXERS], feed_forward;
    uint8_t mixer_of[MAX_LAYERS];
} DecoderShape;

static inline int shape_count_blocks(const DecoderShape *shape) { return 2 * shape->n_layers; }

static inline const BlockShape *shape_block(const DecoderShape *shape, int block) {
    return block % 2 ? &shape->feed_forward : &shape->mixers[shape->mixer_of[block / 2]];
}

static inline VectorShape shape_norm(const DecoderShape *shape, const char *name, int width) {
    return (VectorShape){.name = name, .width = width, .shift = shape->norm_shift};
}

#endif
