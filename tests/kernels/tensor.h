/* tensor.h: an array on the device, beside the values that it ought to hold. */
#ifndef TESTS_KERNELS_TENSOR_H
#define TESTS_KERNELS_TENSOR_H
#include "tests/kernels/rig.h"

typedef enum {
    AS_FLOAT,
    AS_ACT,
    AS_ROUNDED_FLOAT, /* fp32 holding only values that products take without rounding */
} Storage;

typedef struct {
    int n_rows, width;
    Dtype dtype;
    void *data;
    Real *want; /* references read inputs here, and add their results here */
} Tensor;

/* Poisoned on the device, and 0 in `want`. */
Tensor tensor_output(Rig *rig, Storage storage, int n_rows, int width);
/* Normally distributed. `want` holds exactly what the device holds. */
Tensor tensor_random(Rig *rig, Storage storage, int n_rows, int width, double deviation);
/* Rounds `want` to the tensor's precision and sends it to the device. */
void tensor_upload(Rig *rig, Tensor tensor);
/* The device memory of `tensor` with a fresh `want` of zeros, for an operation in place. */
Tensor tensor_alias(Rig *rig, Tensor tensor);

/* `tensor` with a fresh `want` of what the device holds now. */
Tensor tensor_as_held(Rig *rig, Tensor tensor);
/* `tensor` with a fresh `want`, rounded as the device rounds the input of a product with weights.
 */
Tensor tensor_as_factor(Rig *rig, Tensor tensor);

static inline size_t tensor_size(Tensor tensor) { return (size_t)tensor.n_rows * tensor.width; }
static inline Real *tensor_row(Tensor tensor, int row) {
    return tensor.want + (size_t)row * tensor.width;
}

/* Random weights stored as `dtype`, filled from unaligned `host_dtype` in up to three pieces, out
 * of order. `*values` gets what the device should compute with; its `data` is NULL. */
Matrix matrix_random(Rig *rig, Tensor *values, int n_out, int n_in, Dtype dtype, Dtype host_dtype);
/* The same, with all but the data of `shape`. */
Matrix matrix_random_like(Rig *rig, Tensor *values, Matrix shape, Dtype host_dtype);
/* A packed LoRA with the parts and rank of `shape`, and random `*a` and `*b`. */
Lora lora_random(Rig *rig, Tensor *a, Tensor *b, Lora shape);

/* Tolerances are shares of |value| + sqrt(squares). Rounding the result to its storage is allowed
 * on top of any but EXACT. */
#define EXACT 0.0
/* Six deviations of an fp32 sum of 10,000 terms are 1.5e-5. The rest is for fast exponentials, and
 * for tensor cores, which truncate. */
#define FP32_ERROR 3e-5
/* FP32_ERROR, and six deviations of rounding every term to an Act `n_roundings` times. */
double rounding_error(const Rig *rig, int n_roundings);
/* The same for a product with weights. With `bf16_products` it counts the roundings of factors that
 * the reference does not make, in place of those of Acts. */
double product_error(const Rig *rig, int n_act_roundings, int n_factor_roundings);

/* Fails unless the device holds `want` to within `tolerance`. An unexpected NaN always fails. */
void tensor_expect(Rig *rig, const char *name, Tensor tensor, double tolerance);

#endif
