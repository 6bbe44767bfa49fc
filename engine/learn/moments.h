/* moments.h: Welford's running moments, for normalising scores. The mean of equal ones is exact. */
#ifndef LEARN_MOMENTS_H
#define LEARN_MOMENTS_H
#include <math.h>

/* All zeros is empty. */
typedef struct {
    double count, mean, squares;
} Moments;

static inline void moments_add(Moments *moments, double value) {
    double step = value - moments->mean;
    moments->mean += step / ++moments->count;
    moments->squares += step * (value - moments->mean);
}

/* The sample standard deviation, and 0 for fewer than two values. */
static inline double moments_deviation(const Moments *moments) {
    return moments->count > 1 ? sqrt(moments->squares / (moments->count - 1)) : 0.0;
}

static inline double moments_normalise(const Moments *moments, double value) {
    return (value - moments->mean) / (moments_deviation(moments) + 1e-6);
}

#endif
