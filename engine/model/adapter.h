/* adapter.h: LoRA on every linear layer of a decoder. */
#ifndef MODEL_ADAPTER_H
#define MODEL_ADAPTER_H
#include "engine/model/decoder.h"

/* Read-only outside adapter.c, but for the values in `params`. */
typedef struct {
    const Decoder *decoder;
    int rank;
    double alpha;
    Parameters parameters; /* under PEFT's names: each projection's A, and then its B */
    size_t n_bytes;        /* on the device */
    float *params;
    VEC(Lora) loras; /* of each block's Linears in turn */
    Ids first_loras; /* of each block */
    Arena arena;
    const cJSON *tokenizer_config; /* its owner may lend it one, which is then saved with it */
} Adapter;

/* Allocates nothing on the device. Borrows `decoder`. */
Adapter *adapter_create(const Decoder *decoder, int rank, double alpha);
/* Allocates, and starts as PEFT does: A uniform in +-1 / sqrt(n_in), and B zero. */
bool adapter_initialise(Adapter *adapter, uint64_t key, Error *err);
/* Accepts NULL. */
void adapter_destroy(Adapter *adapter);

/* Makes a change to `params` take effect. */
void adapter_commit(const Adapter *adapter);

/* A host copy of a device array that is laid out as the parameters, for the caller to free. */
float *adapter_download(const Adapter *adapter, const float *values);

/* One for each of the block's Linears. NULL if `adapter` is. */
const Lora *adapter_loras(const Adapter *adapter, int block);

/* The A of the projection whose weight has this name among the decoder's parameters, or NULL. */
const Parameter *adapter_find(const Adapter *adapter, const char *weight_name);

/* The weights that a pass computes with. All borrowed. */
typedef struct {
    const Decoder *decoder;
    const Adapter *adapter; /* may be NULL */
} Model;

#endif
