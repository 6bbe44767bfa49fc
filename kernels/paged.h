/* paged.h: the sequences of a sampling pass, and where their keys and values are. Pointers are
 * device memory. */
#ifndef KERNELS_PAGED_H
#define KERNELS_PAGED_H
#include <stdint.h>

enum { SHARED_PREFIX_MEMBERS = 8, SHARED_PREFIX_ROWS = 32, SHARED_PREFIX_LEVELS = 4 };

/* Pages that some decoding sequences all have, and that can be read once for all of them.
 *
 * A sequence's bundles cut its pages into runs, none empty, at levels 0, 1 and so on, below
 * SHARED_PREFIX_LEVELS. It is alone in the last of them, and in no other. Several members have at
 * most SHARED_PREFIX_ROWS query heads to a KV head between them. */
typedef struct {
    int32_t first_page, n_keys; /* a range of the batch's `pages` */
    int32_t level, n_members;
    int32_t members[SHARED_PREFIX_MEMBERS];
} SharedPrefix;

/* Sequence s has queries [query_starts[s], query_starts[s + 1]) of the batch, and its tokens so
 * far, those included, are in pages[page_starts[s] .. page_starts[s + 1]) in order. Its queries
 * are its last tokens, and each attends to itself and what came before.
 *
 * What CUDA launches depends on the three counts, the addresses and the heads, and never on what
 * the arrays hold. So a recorded pass can be replayed on new contents at the same addresses. */
typedef struct {
    int n_sequences;
    int n_decode;  /* the first n_decode sequences have one query each; the others, one or more */
    int n_queries; /* of all sequences */
    int max_keys;  /* of any one; CUDA does not read it */
    const int32_t *query_starts, *page_starts, *pages;
    /* [2 n_decode]: each sequence's last in turn, then the shared ones, then some with no members.
     * It may be NULL, and only a back end that has `uses.shared_prefix` reads it. */
    const SharedPrefix *prefixes;
} PagedBatch;

#endif
