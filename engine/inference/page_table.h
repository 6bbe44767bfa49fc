/* page_table.h: the block table: which KV pages attention reads for each sequence of a batch. */
#ifndef INFERENCE_PAGE_TABLE_H
#define INFERENCE_PAGE_TABLE_H
#include "engine/model/decoder.h"

typedef struct PageTable PageTable;

PageTable *page_table_create(Arena *arena, const Decoder *decoder, int max_sequences);
/* Accepts NULL. */
void page_table_destroy(PageTable *table);

/* Adds a sequence whose last `n_queries` tokens are next in the pass. Those with one come first. */
void page_table_add(PageTable *table, const Ids *pages, int n_queries);
/* Uploads what was added, always to the same addresses, and starts afresh. */
PagedBatch page_table_send(PageTable *table);

#endif
