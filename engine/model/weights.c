#include "engine/model/weights.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "engine/base/heartbeat.h"
#include "engine/base/rng.h"

enum { FINGERPRINT_VALUES = 1024, MAX_SIZE = 1 << 24 };

int linear_shape_n_out(const LinearShape *shape) {
    int n_out = 0;
    for (int p = 0; p < shape->n_parts; p++) n_out += shape->widths[p];
    return n_out;
}

void weights_enter(WeightReader *reader, const char *prefix_format, ...) {
    va_list args;
    va_start(args, prefix_format);
    vsnprintf(reader->prefix, sizeof reader->prefix, prefix_format, args);
    va_end(args);
}

/* Finds the weight matrix of each part or, for a shape with no n_in, the vector `suffix`. */
static bool find_parts(WeightReader *reader, Tensor *parts, const LinearShape *shape,
                       const char *suffix) {
    for (int p = 0; p < shape->n_parts && !reader->failed; p++) {
        AUTO_FREE char *name = text_format("%s%s.%s", reader->prefix, shape->names[p], suffix);
        reader->failed =
            !safetensors_get(reader->files, &parts[p], name, shape->n_in ? shape->widths[p] : 0,
                             shape->n_in ? shape->n_in : shape->widths[p], reader->err);
    }
    return !reader->failed;
}

static const float *read_vector(WeightReader *reader, LinearShape shape, const char *suffix) {
    Tensor parts[LORA_MAX_PARTS] = {0};
    shape.n_in = 0;
    if (!find_parts(reader, parts, &shape, suffix)) return NULL;
    float *vector = ARENA_ARRAY(reader->arena, float, linear_shape_n_out(&shape));
    if (!vector) return NULL;
    AUTO_FREE Floats values = {0};
    for (int p = 0; p < shape.n_parts; p++) {
        VEC_RESERVE(&values, values.n + (size_t)shape.widths[p]);
        tensor_to_floats(values.items + values.n, &parts[p], (size_t)shape.widths[p]);
        values.n += (size_t)shape.widths[p];
    }
    UPLOAD_VEC(reader->arena->device, vector, &values);
    return vector;
}

static Matrix read_matrix(WeightReader *reader, Tensor *parts, const LinearShape *shape) {
    Device *device = reader->arena->device;
    Matrix matrix = {.n_out = linear_shape_n_out(shape), .n_in = shape->n_in};
    if (!find_parts(reader, parts, shape, "weight")) return matrix;
    matrix.dtype = parts[0].dtype;
    for (int p = 1; p < shape->n_parts; p++)
        if (parts[p].dtype != matrix.dtype) matrix.dtype = DTYPE_F32;

    size_t n_bytes = device->matrix_bytes(device, &matrix);
    matrix.data = arena_take(reader->arena, n_bytes, 1);
    if (!matrix.data) return matrix;
    device->zero(device, matrix.data, n_bytes);
    for (int p = 0, row = 0; p < shape->n_parts; row += shape->widths[p++])
        device->matrix_fill(device, &matrix, parts[p].data, parts[p].dtype, row, shape->widths[p]);
    heartbeat();
    return matrix;
}

Matrix weights_table(WeightReader *reader, const char *name, int n_rows, int width) {
    Tensor tensor = {0};
    return read_matrix(reader, &tensor, &(LinearShape){width, 1, {name}, {n_rows}, false});
}

static void add_to_fingerprint(WeightReader *reader, const Tensor *tensor) {
    float values[FINGERPRINT_VALUES];
    size_t n = MIN((size_t)FINGERPRINT_VALUES, tensor_count(tensor));
    tensor_to_floats(values, tensor, n);
    for (size_t i = 0; i < n; i++)
        reader->fingerprint = rng_derive(reader->fingerprint, signbit(values[i]) != 0);
}

Linear weights_linear(WeightReader *reader, const LinearShape *shape) {
    Tensor parts[LORA_MAX_PARTS] = {0};
    Linear linear = {.weight = read_matrix(reader, parts, shape)};
    for (int p = 0; p < shape->n_parts && !reader->failed; p++)
        add_to_fingerprint(reader, &parts[p]);
    if (shape->has_bias) linear.bias = read_vector(reader, *shape, "bias");
    return linear;
}

Norm weights_norm(WeightReader *reader, const char *name, int width, float eps, bool has_bias) {
    LinearShape shape = {.n_parts = 1, .names = {name}, .widths = {width}};
    Norm norm = {.weight = read_vector(reader, shape, "weight"), .width = width, .eps = eps};
    if (has_bias) norm.bias = read_vector(reader, shape, "bias");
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
