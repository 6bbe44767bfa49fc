/* key.h: a text that something is found by, and its embedding. */
#ifndef SKILLBANK_RETRIEVAL_KEY_H
#define SKILLBANK_RETRIEVAL_KEY_H
#include "engine/base/text.h"

/* Owns both. */
typedef struct {
    char *text;
    float *vector; /* NULL until it is first needed */
    double square; /* of its length, which is 1 only up to rounding */
} Key;

/* A new string: what is stored and looked up for a situation. That is the task alone where
 * `observation` is NULL. */
char *retrieval_key(const char *task, const char *observation);

/* Copies the vector. */
void key_set_vector(Key *key, const float *vector, size_t width);
/* Of two keys with vectors. It is exactly 1 for equal vectors, which so pass any threshold. */
double key_cosine(const Key *a, const Key *b, size_t width);
void key_free(Key *key);

#endif
