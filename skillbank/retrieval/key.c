#include "skillbank/retrieval/key.h"

#include <math.h>

#include "engine/rollout/memory.h"

enum { LANES = 8 }; /* independent sums, which the compiler keeps in vector registers */

char *retrieval_key(const char *task, const char *observation) {
    return observation ? text_format("%s" OBSERVATION_MARK "%s", task, observation)
                       : alloc_string(task);
}

static double dot(const float *a, const float *b, size_t width) {
    double sums[LANES] = {0}, sum = 0.0;
    size_t i = 0;
    for (; i + LANES <= width; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++) sums[lane] += (double)a[i + lane] * b[i + lane];
    for (; i < width; i++) sum += (double)a[i] * b[i];
    for (size_t lane = 0; lane < LANES; lane++) sum += sums[lane];
    return sum;
}

void key_set_vector(Key *key, const float *vector, size_t width) {
    key->vector = memcpy(NEW_ARRAY(float, width), vector, width * sizeof *vector);
    key->square = dot(vector, vector, width);
}

double key_cosine(const Key *a, const Key *b, size_t width) {
    return fmax(dot(a->vector, b->vector, width) / sqrt(a->square * b->square), -1.0);
}

void key_free(Key *key) {
    free(key->text);
    free(key->vector);
}
