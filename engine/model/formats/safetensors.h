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
    const void *data;  /* may be unaligned */
    bool is_depthwise; /* a convolution's weight, whose stored shape is [n_rows, 1, n_columns] */
} Tensor;

typedef VEC(Tensor) Tensors;

typedef struct Safetensors Safetensors;

bool safetensors_open(Safetensors **out, const char *path, Error *err);
bool safetensors_open_all(Safetensors **out, const char *folder, const Strings *names, Error *err);
/* A folder's model.safetensors, or the shards that its index lists. */
bool safetensors_open_model(Safetensors **out, const char *folder, Error *err);
/* Accepts NULL. Ends the life of its Tensors. */
void safetensors_close(Safetensors *files);

bool safetensors_has(const Safetensors *files, const char *name);
/* Whether both tensors are there, with the same bytes. */
bool safetensors_same(const Safetensors *files, const char *name, const char *other_name);
/* Fails, naming the tensor, unless it is there with the name and shape of `wanted`, and a
 * floating-point type. */
bool safetensors_find(Safetensors *files, Tensor *out, const Tensor *wanted, Error *err);
/* The same for a vector of any length but 0. */
bool safetensors_get_vector(Safetensors *files, Tensor *out, const char *name, Error *err);
/* Counts the tensors whose names begin so as asked for. */
void safetensors_ignore(Safetensors *files, const char *prefix);
/* The name of a tensor that has not been asked for, or NULL. */
const char *safetensors_unused(const Safetensors *files);
/* A string of the first file's __metadata__, or NULL. */
const char *safetensors_metadata(const Safetensors *files, const char *key);
/* Of the names and values of all floating-point tensors but `skipped`, in any order. Values are
 * rounded to bf16, so that a copy in fp32 or bf16 has the same digest. */
uint64_t safetensors_digest(const Safetensors *files, const char *skipped);

size_t tensor_count(const Tensor *tensor);
size_t tensor_bytes(const Tensor *tensor);
/* Converts `n` of the tensor's values, from `first` on. */
void tensor_read(float *out, const Tensor *tensor, size_t first, size_t n);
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
