/* parameters.h: the table of what is trained: each tensor's name and shape, and its place in one
 * fp32 array. Gradients and the optimiser's moments have the same layout. */
#ifndef MODEL_PARAMETERS_H
#define MODEL_PARAMETERS_H
#include "engine/model/formats/safetensors.h"

typedef struct {
    Tensor tensor; /* the table owns its name */
    size_t offset;
} Parameter;

/* Between tensors there may be padding, which stays zero. All zeros is empty. */
typedef struct {
    VEC(Parameter) list;
    size_t n_values;
} Parameters;

/* Copies the tensor's name. */
void parameters_add(Parameters *parameters, Tensor tensor, size_t offset);
void parameters_free(Parameters *parameters);

/* Writes a host array of this layout as a safetensors file. */
bool parameters_write(const Parameters *parameters, const float *values, const char *path,
                      const cJSON *metadata, Error *err);

/* Files of trained values hold their base model's fingerprint (see WeightReader) as metadata. */
void parameters_stamp_base(cJSON *metadata, uint64_t fingerprint);
bool parameters_are_stamped(const Safetensors *files);
bool parameters_have_base(const Safetensors *files, uint64_t fingerprint);

#endif
