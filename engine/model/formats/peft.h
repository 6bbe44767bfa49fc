/* peft.h: adapters as PEFT stores them: adapter_config.json and adapter_model.safetensors. */
#ifndef MODEL_FORMATS_PEFT_H
#define MODEL_FORMATS_PEFT_H
#include "engine/model/adapter.h"

/* Creates an adapter with the folder's rank and scale. Variants of LoRA are refused by name. */
bool peft_open(Adapter **out, const Decoder *decoder, const char *folder, Error *err);
/* Reads the folder's weights into the adapter, which is first initialised if it has not been.
 * Projections that the folder does not target are left as they are. Refuses unknown or missing
 * tensors, and another base model. */
bool peft_load(Adapter *adapter, const char *folder, Error *err);
/* The same for any device array that is laid out as the adapter's parameters, from folder/name. */
bool peft_read_values(const Adapter *adapter, float *values, const char *folder, const char *name,
                      Error *err);

/* These write host copies of such arrays, and use no device. The folder must exist. */
bool peft_save(const Adapter *adapter, const float *params, const char *folder, Error *err);
bool peft_write_values(const Adapter *adapter, const float *values, const char *folder,
                       const char *name, Error *err);

#endif
