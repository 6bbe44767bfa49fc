/* safetensors_writer.h: writes the safetensors format. `metadata` is an object of strings. */
#ifndef MODEL_SAFETENSORS_WRITER_H
#define MODEL_SAFETENSORS_WRITER_H
#include "engine/model/safetensors.h"

bool safetensors_write(const char *path, const Tensor *tensors, size_t n_tensors,
                       const cJSON *metadata, Error *err);
/* The same for tensors that all lie within `block`, and may overlap. Other programs refuse that. */
bool safetensors_write_views(const char *path, const Tensor *tensors, size_t n_tensors, Piece block,
                             const cJSON *metadata, Error *err);
/* Writes only the header, and reads no tensor's `data`. The caller appends theirs, in order. */
bool safetensors_write_header(const char *path, const Tensor *tensors, size_t n_tensors,
                              const cJSON *metadata, Error *err);

#endif
