/* batch.h: the tokens of one sampling pass, and the KV pages that they read and write. */
#ifndef INFERENCE_BATCH_H
#define INFERENCE_BATCH_H
#include "engine/model/pass.h"

typedef struct Batch Batch;

/* Takes the KV pages and the page tables from `arena`. Borrows `pass`. */
Batch *batch_create(Arena *arena, Pass *pass, int n_pages, int max_sequences);
/* Accepts NULL. */
void batch_destroy(Batch *batch);

/* How many more tokens fit. */
int batch_room(const Batch *batch);
/* Adds the last `n_tokens` of a sequence: `ids` and `pages` are all of it so far, and are borrowed
 * until batch_run. Without `store`, their pages are already filled, and only their outputs are
 * wanted. A sequence may attend to pages that another fills in the same batch. */
void batch_add(Batch *batch, const Ids *ids, const Ids *pages, int n_tokens, bool store);
bool batch_has_page(const Batch *batch, int32_t page);

/* An id that stands for the token of a sample which is still on the device. */
static inline int32_t batch_id_of_sample(int32_t index) { return -1 - index; }

/* Starts the pass over what was added, which must be something. `samples` is device memory. */
void batch_run(Batch *batch, const Adapter *adapter, const Sample *samples);
/* After batch_run: where in the pass the token of this page was. */
int32_t batch_place_of(const Batch *batch, int32_t page);
void batch_clear(Batch *batch);

#endif
