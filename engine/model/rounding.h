/* rounding.h: adds an update to stored weights, rounds each sum once, and measures what that loses.
 */
#ifndef MODEL_ROUNDING_H
#define MODEL_ROUNDING_H
#include "kernels/operands.h"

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

#endif
