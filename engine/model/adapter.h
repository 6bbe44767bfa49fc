/* adapter.h: LoRA on every linear layer of a decoder. All parameters are one fp32 array, so that
 * gradients and optimiser moments are arrays of the same layout. */
#ifndef MODEL_ADAPTER_H
#define MODEL_ADAPTER_H
#include "engine/model/decoder.h"

/* Read-only outside adapter.c, but for the values in `params`. */
typedef struct {
    const Decoder *decoder;
    int rank;
    double alpha;
    size_t n_params;
    size_t n_bytes; /* on the device */
    float *params;
    Lora *loras; /* [n_layers, N_LINEARS] */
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

/* NULL if `adapter` is. */
const Lora *adapter_lora(const Adapter *adapter, int layer, LinearId linear_id);

/* Where one projection's matrices start, in any array that is laid out as the parameters. */
typedef struct {
    size_t a, b; /* [rank, n_in] and [its width, rank] */
} LoraPart;

LoraPart adapter_part(const Adapter *adapter, const Lora *lora, int part);

#endif
