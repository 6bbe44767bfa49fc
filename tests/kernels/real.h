/* real.h: a double-precision result that knows how large its rounding errors could be.
 *
 * The error of a sum follows the size of its terms, which may cancel, and not that of its value.
 * So the references keep both, and every element is judged on a scale of its own. */
#ifndef TESTS_KERNELS_REAL_H
#define TESTS_KERNELS_REAL_H
#include <math.h>

typedef struct {
    double value;
    double squares; /* the sum of its terms' squares; 0 for an input */
} Real;

/* Expected where a device must leave the poison of a fresh output alone. */
#define REAL_UNTOUCHED ((Real){NAN, 0})
/* Expected where a device may write anything. */
#define REAL_JUNK ((Real){0, INFINITY})

static inline void real_add(Real *sum, double term) {
    sum->value += term;
    sum->squares += term * term;
}

static inline void real_add_product(Real *sum, Real x, double factor) {
    sum->value += x.value * factor;
    sum->squares += (x.value * x.value + x.squares) * factor * factor;
}

static inline Real real_dot(const Real *x, const Real *y, int n) {
    Real sum = {0};
    for (int i = 0; i < n; i++) real_add_product(&sum, x[i], y[i].value);
    return sum;
}

/* sums += factor x */
static inline void real_add_row(Real *sums, Real factor, const Real *x, int n) {
    for (int i = 0; i < n; i++) real_add_product(&sums[i], factor, x[i].value);
}

static inline Real real_scaled(Real x, double factor) {
    return (Real){x.value * factor, x.squares * factor * factor};
}

#endif
