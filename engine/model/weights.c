#include "engine/model/weights.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "engine/base/heartbeat.h"
#include "engine/base/rng.h"
#include "engine/model/formats/shards.h"

enum { FINGERPRINT_VALUES = 1024, MAX_SIZE = 1 << 24 };

int linear_shape_n_out(const LinearShape *shape) {
    int n_out = 0;
    for (int p = 0; p < shape->n_parts; p++) n_out += linear_shape_part(shape, p);
    return n_out;
}

void weights_enter(WeightReader *reader, const char *prefix_format, ...) {
    va_list args;
    va_start(args, prefix_format);
    vsnprintf(reader->prefix, sizeof reader->prefix, prefix_format, args);
    va_end(args);
}

/* Looks for the tensor under the files' own spelling of its name. */
static bool find_stored(WeightReader *reader, Tensor *stored, const Tensor *tensor) {
    const char *usual_root = "model.", *name = tensor->name;
    AUTO_FREE char *spelt = reader->embedding_name && text_equal(name, "model.embed_tokens.weight")
                                ? alloc_string(reader->embedding_name)
                            : reader->root && text_starts_with(name, usual_root)
                                ? text_format("%s%s", reader->root, name + strlen(usual_root))
                                : alloc_string(name);
    Tensor wanted = *tensor;
    wanted.name = spelt;
    return safetensors_find(reader->files, stored, &wanted, reader->err);
}

/* A tensor that has been found. Its values are only there if the arena is open. */
typedef struct {
    Tensor base, current;
    float *joined;
} Found;

static void found_free(Found *found) { free(found->joined); }

/* Finds the tensor of this shape and name, after the prefix, and gives it the next `n_padded`
 * places among the parameters. */
static Found find_tensor(WeightReader *reader, Tensor shape, const char *suffix, size_t n_padded) {
    Found found = {0};
    AUTO_FREE char *name = text_format("%s%s%s", reader->prefix, shape.name, suffix);
    shape.name = name;
    reader->failed = reader->failed || !find_stored(reader, &found.base, &shape);
    if (reader->failed) return found;
    found.current = found.base;
    shape.dtype = found.base.dtype, shape.data = found.base.data;
    if (reader->parameters) parameters_add(reader->parameters, shape, reader->n_values);
    reader->n_values += n_padded;
    if (!reader->shards) return found;
    found.joined = reader->arena->memory ? NEW_ARRAY(float, tensor_count(&shape)) : NULL;
    found.current.dtype = DTYPE_F32, found.current.data = found.joined;
    reader->failed = !shards_join(reader->shards, found.joined, &shape, reader->err);
    return found;
}

/* Stacks the vectors, each padded with zeros. */
static const float *read_vectors(WeightReader *reader, const Tensor *parts, int n_parts,
                                 const char *suffix, float shift) {
    WorkingCopy copy = {.offset = reader->n_values, .shift = shift};
    AUTO_FREE Floats values = {0};
    for (const Tensor *part = parts; part < parts + n_parts; part++) {
        size_t n = tensor_count(part), n_padded = roundup(n, 8);
        AUTO(found_free) Found found = find_tensor(reader, *part, suffix, n_padded);
        if (reader->failed) return NULL;
        copy.n_values += n_padded;
        if (!reader->arena->memory) continue;
        while (values.n < copy.n_values) VEC_PUSH(&values, 0);
        tensor_read(values.items + values.n - n_padded, &found.current, 0, n);
    }
    copy.vector = ARENA_ARRAY(reader->arena, float, copy.n_values);
    if (!copy.vector) return NULL;
    for (size_t i = 0; i < values.n; i++) values.items[i] += shift;
    UPLOAD_VEC(reader->arena->device, copy.vector, &values);
    if (reader->copies) VEC_PUSH(reader->copies, copy);
    return copy.vector;
}

const float *weights_vector(WeightReader *reader, const VectorShape *shape) {
    Tensor tensor = {.name = shape->name,
                     .n_rows = shape->n_taps ? shape->width : 0,
                     .n_columns = shape->n_taps ? shape->n_taps : shape->width,
                     .is_depthwise = shape->n_taps > 0};
    return read_vectors(reader, &tensor, 1, "", shape->shift);
}

static void add_to_fingerprint(WeightReader *reader, const Tensor *tensor) {
    float values[FINGERPRINT_VALUES];
    size_t n = MIN((size_t)FINGERPRINT_VALUES, tensor_count(tensor));
    tensor_read(values, tensor, 0, n);
    for (size_t i = 0; i < n; i++)
        reader->fingerprint = rng_derive(reader->fingerprint, signbit(values[i]) != 0);
}

/* A table of tokens is not padded, and counts in no fingerprint. */
static Matrix read_matrix(WeightReader *reader, const LinearShape *shape, bool is_table,
                          bool folds) {
    Device *device = reader->arena->device;
    WorkingCopy copy = {.offset = reader->n_values,
                        .matrix = {.n_in = shape->n_in, .folds = folds}};
    Matrix *matrix = &copy.matrix;
    Found parts[LORA_MAX_PARTS] = {0};
    for (int p = 0; p < shape->n_parts && !reader->failed; p++) {
        int n_rows = is_table ? shape->widths[p] : linear_shape_part(shape, p);
        Tensor part = {
            .name = shape->names[p], .n_rows = shape->widths[p], .n_columns = shape->n_in};
        parts[p] = find_tensor(reader, part, ".weight", (size_t)n_rows * (size_t)shape->n_in);
        if (!is_table && !reader->failed) add_to_fingerprint(reader, &parts[p].base);
        bool is_exact = !reader->is_tuned && (p == 0 || parts[p].base.dtype == matrix->dtype);
        matrix->dtype = is_exact ? parts[p].base.dtype : DTYPE_F32;
        matrix->n_out += n_rows;
    }
    size_t n_bytes = reader->failed ? 0 : device->matrix_bytes(device, matrix);
    if (n_bytes) matrix->data = arena_take(reader->arena, n_bytes, 1);
    if (matrix->data) {
        device->zero(device, matrix->data, n_bytes);
        for (int p = 0, row = 0; p < shape->n_parts; row += linear_shape_part(shape, p++))
            device->matrix_fill(device, matrix, parts[p].current.data, parts[p].current.dtype, row,
                                shape->widths[p]);
        if (reader->copies) VEC_PUSH(reader->copies, copy);
        heartbeat();
    }
    for (int p = 0; p < shape->n_parts; p++) found_free(&parts[p]);
    return *matrix;
}

Matrix weights_table(WeightReader *reader, const char *name, int n_rows, int width) {
    return read_matrix(reader, &(LinearShape){width, 1, {name}, {n_rows}, false}, true, false);
}

Linear weights_linear(WeightReader *reader, const LinearShape *shape, bool folds) {
    Linear linear = {.weight = read_matrix(reader, shape, false, folds)};
    Tensor biases[LORA_MAX_PARTS];
    for (int p = 0; p < shape->n_parts; p++)
        biases[p] = (Tensor){.name = shape->names[p], .n_columns = shape->widths[p]};
    if (shape->has_bias) linear.bias = read_vectors(reader, biases, shape->n_parts, ".bias", 0);
    return linear;
}

Norm weights_norm(WeightReader *reader, const char *name, int width, float eps, bool has_bias) {
    Tensor vector = {.name = name, .n_columns = width};
    Norm norm = {
        .weight = read_vectors(reader, &vector, 1, ".weight", 0), .width = width, .eps = eps};
    if (has_bias) norm.bias = read_vectors(reader, &vector, 1, ".bias", 0);
    return norm;
}

bool config_size(int *out, const cJSON *config, const char *key, int fallback, int multiple,
                 Error *err) {
    const cJSON *value = json_get(config, key);
    if (value ? !json_is_integer(value, 1, MAX_SIZE) : fallback < 1)
        return error_set(err, "%s must be a whole number from 1 to %d", key, MAX_SIZE);
    *out = value ? value->valueint : fallback;
    return *out % multiple == 0 ||
           error_set(err, "%s is %d, but must be a multiple of %d", key, *out, multiple);
}

bool config_positive(float *out, const cJSON *config, const char *key, float fallback, Error *err) {
    *out = json_get(config, key) ? (float)json_number(config, key, 0) : fallback;
    return (*out > 0 && isfinite(*out)) || error_set(err, "%s must be a positive number", key);
}
