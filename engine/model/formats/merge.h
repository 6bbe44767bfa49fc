/* merge.h: writes a decoder with an adapter added into its weights, W + scale B A, as a Hugging
 * Face model. It goes a few rows at a time from the base's mapped files, which it only reads. */
#ifndef MODEL_FORMATS_MERGE_H
#define MODEL_FORMATS_MERGE_H
#include "engine/model/adapter.h"

/* Sums over the weights whose update is not zero. All zeros is none yet. */
typedef struct {
    size_t n_updated;
    size_t n_unchanged; /* stored just as they would be with no update */
    double update_squares;
    double error_squares; /* of (stored - old) - update */
    bool overflowed;      /* any weight at all was not finite as stored */
} Rounding;

/* out[i] = old[i] + update[i], summed in fp32 and rounded to the nearest, ties to even. Neither
 * `out` nor `old` need be aligned. Adds to `rounding`. */
void rounding_add(Rounding *rounding, void *out, Dtype out_dtype, const void *old, Dtype old_dtype,
                  const float *update, size_t n);

/* The share of updated weights that stayed as they were. */
double rounding_unchanged(const Rounding *rounding);
/* The error's Euclidean length over the update's. */
double rounding_error(const Rounding *rounding);

typedef struct {
    Dtype dtype;
    Rounding rounding;
} Merge;

/* As config.json spells it, such as "bfloat16". */
const char *merge_dtype_name(Dtype dtype);
bool merge_parse_dtype(Dtype *dtype, const char *name, Error *err);

/* Writes model.safetensors and config.json into `folder`. Every tensor gets `dtype`. The adapter's
 * decoder is open but not loaded, on a device that computes in fp32. Fails with
 * `rounding.overflowed` set if a weight does not fit. */
bool merge_write(Merge *merge, const Adapter *adapter, Dtype dtype, const char *folder, Error *err);

#endif
