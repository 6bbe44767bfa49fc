/* state_cache.h: which slot of a recurrent model's state holds what.
 *
 * A running sequence has a slot of its own. The others hold snapshots: the state after a page of
 * the prefix cache. A state is as large as thousands of pages, so there are few, and the least
 * recently used gives way. None does while the batch being formed reads or writes it. */
#ifndef INFERENCE_STATE_CACHE_H
#define INFERENCE_STATE_CACHE_H
#include "kernels/operands.h"

/* For each sequence: its own and one to start from; and all that a chat can put to use. */
enum { MIN_SEQUENCE_SLOTS = 2, USEFUL_SEQUENCE_SLOTS = 4 };

typedef struct StateCache StateCache;

StateCache *state_cache_create(int n_slots, int n_pages);
/* Accepts NULL. */
void state_cache_destroy(StateCache *cache);
/* Forgets every snapshot. No sequence may have a slot. */
void state_cache_clear(StateCache *cache);
void state_cache_begin_batch(StateCache *cache);

/* A slot for a sequence, or NO_SLOT if none can be had in this batch. */
int32_t state_cache_take(StateCache *cache);
/* Takes it back, as the snapshot of the sequence's last page. */
void state_cache_leave(StateCache *cache, int32_t index, int32_t page);

/* Whether an earlier batch has made the page's snapshot. */
bool state_cache_has(const StateCache *cache, int32_t page);
/* Its slot, for this batch to read. */
int32_t state_cache_read(StateCache *cache, int32_t page);
/* A slot for this batch to write the page's snapshot in. NO_SLOT if the page has one, or none can
 * be had. */
int32_t state_cache_add(StateCache *cache, int32_t page);
/* For a page that now stands for another prefix. */
void state_cache_forget(StateCache *cache, int32_t page);

#endif
