/* policy.h: a language model as every command opens it: vocabulary, decoder and LoRA adapter. */
#ifndef MODEL_POLICY_H
#define MODEL_POLICY_H
#include "engine/model/adapter.h"
#include "engine/model/vocabulary.h"

typedef enum { WEIGHTS_LORA, WEIGHTS_ALL } TrainedWeights;

typedef struct {
    char *model;
    ChatOptions chat;
    TrainedWeights weights;
    int lora_rank;
    double lora_alpha;
    char *lora_init;
} PolicyOptions;

extern const ConfigRow POLICY_ROWS[];

/* All zeros is closed. */
typedef struct {
    Vocabulary vocabulary;
    Decoder *decoder;
    Adapter *adapter; /* NULL for the decoder alone */
} Policy;

static inline Model policy_model(const Policy *policy) {
    return (Model){policy->decoder, policy->adapter};
}

/* Checks `model`, a folder or a hub name, and what `trained_folder` holds, unless that is empty:
 * a PEFT adapter, or a checkpoint of all the weights. Allocates nothing on the device: decoder_load
 * and peft_load do. Opens the vocabulary unless the caller has, and never its chat template.
 * `n_positions` is as for decoder_open. Borrows `device`. The caller closes the policy, also after
 * a failure. */
bool policy_open(Policy *policy, Device *device, const char *model, const char *trained_folder,
                 int n_positions, Error *err);
void policy_close(Policy *policy);

#endif
