/* decoder.h: a language model's frozen weights. One copy serves sampling, training and the
 * reference policy, and nothing ever writes to it. */
#ifndef MODEL_DECODER_H
#define MODEL_DECODER_H
#include "engine/model/families/llama.h"

typedef struct {
    Norm attention_norm, mlp_norm;
    Linear linears[N_LINEARS];
    Rope rope;
} DecoderLayer;

/* Read-only outside decoder.c. */
typedef struct {
    Device *device;
    char *name; /* as the user gave it */
    DecoderShape shape;
    int n_positions;
    uint64_t fingerprint;              /* see WeightReader */
    size_t n_bytes, n_layerwise_bytes; /* on the device, with all layers and with one */

    Matrix embedding, head;
    DecoderLayer *layers;
    Norm final_norm;
    const float *rope_table; /* [n_positions, heads.dim]: cosines, then sines */

    bool needs_head;
    Safetensors *files; /* until decoder_load */
    const char *root;   /* of tensors' names: "model.", or "" as embedders are saved */
    Arena arena;
} Decoder;

/* Checks the config and every tensor of `model`, a folder or a hub name, and allocates nothing on
 * the device. Sequences may have `n_positions` tokens, or as many as the model allows if that is
 * fewer. Borrows `device`. */
bool decoder_open(Decoder **out, Device *device, const char *model, int n_positions,
                  bool needs_head, Error *err);
/* Moves the weights to the device. */
bool decoder_load(Decoder *decoder, Error *err);
/* In place of that, for a pass in little memory: moves all but the layers. Each layer that is then
 * loaded takes the place of the last. */
bool decoder_load_outer(Decoder *decoder, Error *err);
bool decoder_load_layer(Decoder *decoder, int layer, Error *err);
void decoder_unload(Decoder *decoder);
/* Accepts NULL. */
void decoder_destroy(Decoder *decoder);

/* The keys and values of one token, in all layers. */
size_t decoder_page_bytes(const Decoder *decoder);
/* For passes of at most these sizes. `rank` is 0 with no adapter. */
Workload decoder_workload(const Decoder *decoder, int max_tokens, int max_sequences, int rank);

#endif
