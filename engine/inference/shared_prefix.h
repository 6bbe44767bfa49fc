/* shared_prefix.h: finds the runs of pages that decoding sequences share; see SharedPrefix. */
#ifndef INFERENCE_SHARED_PREFIX_H
#define INFERENCE_SHARED_PREFIX_H
#include "kernels/device.h"

/* A shorter run would save less reading than its partial results cost. */
enum { SHARED_PREFIX_LEAST_SHARED = 32 };

/* Fills `prefixes` [2 n] for the first n >= 1 sequences. The arrays are those of a PagedBatch, on
 * the host. Sequences that have one page at the same place must have the same pages before it, as
 * in a prefix cache. It therefore reads only O(n log n log length) of the pages. */
void shared_prefixes_find(SharedPrefix *prefixes, const int32_t *page_starts, const int32_t *pages,
                          int n, Heads heads);

#endif
