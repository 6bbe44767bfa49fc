/* safetensors.h: reads and writes the safetensors format. Files are mapped, not copied. */
#ifndef MODEL_FORMATS_SAFETENSORS_H
#define MODEL_FORMATS_SAFETENSORS_H
#include "engine/base/files.h"
#include "engine/base/json.h"
#include "kernels/operands.h"

/* A matrix, or a vector if n_rows is 0. */
typedef struct {
    const char *name;
    Dtype dtype;
    int n_rows, n_columns;
    const void *data; /* may be unaligned */
} Tensor;

typedef VEC(Tensor) Tensors;

typedef struct Safetensors Safetensors;

bool safetensors_open(Safetensors **out, const char *path, Error *err);
/* A folder's model.safetensors, or the shards that its index lists. */
bool safetensors_open_model(Safetensors **out, const char *folder, Error *err);
/* Accepts NULL. Ends the life of its Tensors. */
void safetensors_close(Safetensors *files);

bool safetensors_has(const Safetensors *files, const char *name);
/* Whether both tensors are there, with the same bytes. */
bool safetensors_same(const Safetensors *files, const char *name, const char *other_name);
/* Fails, naming the tensor, unless it is there with this shape and a floating-point type.
 * `n_rows` 0 asks for a vector. */
bool safetensors_get(Safetensors *files, Tensor *out, const char *name, int n_rows, int n_columns,
                     Error *err);
/* Those that safetensors_get has given. The caller frees the list. */
Tensors safetensors_list_used(const Safetensors *files);
/* The name of one that it has not, or NULL. */
const char *safetensors_unused(const Safetensors *files);
/* A string of the first file's __metadata__, or NULL. */
const char *safetensors_metadata(const Safetensors *files, const char *key);
/* Of the names and values of all floating-point tensors but `skipped`, in any order. Values are
 * rounded to bf16, so that a copy in fp32 or bf16 has the same digest. */
uint64_t safetensors_digest(const Safetensors *files, const char *skipped);

size_t tensor_count(const Tensor *tensor);
size_t tensor_bytes(const Tensor *tensor);
/* Converts the tensor's first `n` values. */
void tensor_to_floats(float *out, const Tensor *tensor, size_t n);
bool floats_are_finite(const float *values, size_t n);

/* Writing. `metadata` is an object of strings. */

bool safetensors_write(const char *path, const Tensor *tensors, size_t n_tensors,
                       const cJSON *metadata, Error *err);
/* The same for tensors that all lie within `block`, and may overlap. Other programs refuse that. */
bool safetensors_write_views(const char *path, const Tensor *tensors, size_t n_tensors, Piece block,
                             const cJSON *metadata, Error *err);
/* Writes only the header, and reads no tensor's `data`. The caller appends theirs, in order. */
bool safetensors_write_header(const char *path, const Tensor *tensors, size_t n_tensors,
                              const cJSON *metadata, Error *err);

#endif
