/* decoder.h: a language model's weights, as the kernels read them. One copy serves sampling and
 * training. Under LoRA nothing writes to it, so it is the reference policy too. */
#ifndef MODEL_DECODER_H
#define MODEL_DECODER_H
#include "engine/model/layers/block.h"

/* Read-only outside decoder.c. */
typedef struct {
    Device *device;
    char *name; /* as the user gave it */
    DecoderShape shape;
    int n_positions;
    uint64_t fingerprint;              /* see WeightReader */
    size_t n_bytes, n_layerwise_bytes; /* on the device, with all layers and with one */

    Matrix embedding, head;
    Block *blocks; /* two for each layer */
    Norm final_norm;
    const float *rope_table; /* [n_positions, rotary_dim]: cosines, then sines */
    CacheSize cache;         /* of all blocks */

    /* Under the names of transformers' causal language model. The embeddings come first, then the
     * blocks in order. Each tensor has the base model's data, until decoder_load. */
    Parameters parameters;
    size_t final_norm_offset, head_offset;

    bool needs_head, is_tuned;
    bool is_multimodal;                /* its files hold a whole multimodal model */
    Safetensors *files, *shards;       /* until decoder_load */
    const char *root, *embedding_name; /* see WeightReader */
    WorkingCopies copies;
    Arena arena;
} Decoder;

/* Checks the config and every tensor of `model`, a folder or a hub name, and allocates nothing on
 * the device. Sequences may have `n_positions` tokens, or as many as the model allows if that is
 * fewer. Borrows `device`. */
bool decoder_open(Decoder **out, Device *device, const char *model, int n_positions,
                  bool needs_head, Error *err);
/* Before loading, for full fine-tuning. Unless `checkpoint` is empty, its weights replace the
 * model's. */
bool decoder_tune(Decoder *decoder, const char *checkpoint, Error *err);
/* Moves the weights to the device. */
bool decoder_load(Decoder *decoder, Error *err);
/* In place of that, for a pass in little memory: moves all but the layers. Each layer that is then
 * loaded takes the place of the last. */
bool decoder_load_outer(Decoder *decoder, Error *err);
bool decoder_load_layer(Decoder *decoder, int layer, Error *err);
void decoder_unload(Decoder *decoder);
/* Accepts NULL. */
void decoder_destroy(Decoder *decoder);

/* Overwrites a tuned decoder's weights from a device array that is laid out as its parameters. */
void decoder_commit(const Decoder *decoder, const float *values);

/* The keys and values of one token, and one slot of recurrent state, in all layers. */
size_t decoder_page_bytes(const Decoder *decoder);
size_t decoder_slot_bytes(const Decoder *decoder);

static inline bool decoder_is_recurrent(const Decoder *decoder) {
    return decoder->cache.state_floats > 0;
}

/* The weights of the layers' Linears. */
size_t decoder_count_linear_weights(const Decoder *decoder);

#endif
