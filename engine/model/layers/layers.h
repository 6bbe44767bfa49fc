/* layers.h: the kinds of block from which a family makes its layers. Each takes its sizes from the
 * decoder's shape. */
#ifndef MODEL_LAYERS_LAYERS_H
#define MODEL_LAYERS_LAYERS_H
#include "engine/model/layers/block.h"

typedef struct {
    bool has_qkv_bias, has_output_bias;
    bool is_gated; /* q_proj also gives gates, whose sigmoids multiply the heads' outputs */
} AttentionTraits;

/* Grouped-query attention with RoPE. */
BlockShape attention_block(const DecoderShape *shape, AttentionTraits traits);
/* Gated DeltaNet, a linear attention with a state of fixed size. */
BlockShape delta_net_block(const DecoderShape *shape);
/* Such a block's weights, as frozen. */
DeltaNet delta_net_of(const DecoderShape *shape, const Block *block);
/* The feed-forward block, with SwiGLU. */
BlockShape mlp_block(const DecoderShape *shape, bool has_bias);

#endif
