/* int8_index.h: keys rounded to a byte an element. They bound a cosine from above, at a quarter of
 * the reading and a tenth of the time, so that a search need compute few cosines exactly. */
#ifndef SKILLBANK_RETRIEVAL_INT8_INDEX_H
#define SKILLBANK_RETRIEVAL_INT8_INDEX_H
#include "skillbank/retrieval/embedding.h"

/* A unit vector is `step` times its levels, plus a remainder of length `slack`. */
typedef struct {
    float step, slack;
} Int8Scale;

/* All zeros is empty. */
typedef struct {
    VEC(Int8Scale) keys;
    VEC(int8_t) levels; /* a padded row for each key */
} Int8Index;

/* The keys have vectors. */
void int8_index_add(Int8Index *int8_index, const RetrievalKey *key, size_t width);
/* No key_cosine of `query` with the key that was added k-th exceeds ceilings[k], which is usually
 * about 0.01 above it. */
void int8_index_bound(float *ceilings, const Int8Index *int8_index, const RetrievalKey *query,
                      size_t width);
void int8_index_free(Int8Index *int8_index);

#endif
