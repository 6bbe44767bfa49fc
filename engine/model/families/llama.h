/* llama.h: what config.json says of a decoder with Llama's layers: Llama 3, SmolLM2, Qwen2.5,
 * Qwen3.
 *
 * Another such family is one row of FAMILIES in llama.c. One with other layers also changes
 * decoder.c, which reads a layer's weights, and pass.c, which computes with them. */
#ifndef MODEL_FAMILIES_LLAMA_H
#define MODEL_FAMILIES_LLAMA_H
#include "engine/model/weights.h"

/* A layer's four fused Linears. */
typedef enum { LINEAR_QKV, LINEAR_OUTPUT, LINEAR_GATE_UP, LINEAR_DOWN, N_LINEARS } LinearId;

enum { MAX_HEAD_DIM = 256 };

typedef struct {
    int n_layers, d_model, d_ffn, n_vocab, max_positions;
    Heads heads;
    LinearShape linears[N_LINEARS];
    float eps;
    bool has_head_norms, is_tied;
    float frequencies[MAX_HEAD_DIM / 2]; /* of RoPE, in radians per position */
    float rope_scale;                    /* of its cosines and sines */
} DecoderShape;

/* Refuses, by name, whatever would change the logits and is not implemented. */
bool decoder_shape_parse(DecoderShape *shape, const cJSON *config, Error *err);

#endif
