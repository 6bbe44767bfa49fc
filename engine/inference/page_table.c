#include "engine/inference/page_table.h"

#include "engine/inference/shared_prefix.h"

struct PageTable {
    Device *device;
    Heads heads;
    PagedBatch batch;
    Ids query_starts, page_starts, pages;
    VEC(SharedPrefix) prefixes;
    struct {
        int32_t *query_starts, *page_starts, *pages;
        SharedPrefix *prefixes;
    } on_device;
};

static void clear(PageTable *table) {
    table->batch = (PagedBatch){.query_starts = table->on_device.query_starts,
                                .page_starts = table->on_device.page_starts,
                                .pages = table->on_device.pages};
    table->query_starts.n = table->page_starts.n = table->pages.n = 0;
    VEC_PUSH(&table->query_starts, 0);
    VEC_PUSH(&table->page_starts, 0);
}

PageTable *page_table_create(Arena *arena, const Decoder *decoder, int max_sequences) {
    PageTable *table = NEW(PageTable);
    table->device = decoder->device;
    table->heads = decoder->shape.heads;
    table->on_device.query_starts = ARENA_ARRAY(arena, int32_t, max_sequences + 1);
    table->on_device.page_starts = ARENA_ARRAY(arena, int32_t, max_sequences + 1);
    table->on_device.pages =
        ARENA_ARRAY(arena, int32_t, (size_t)max_sequences * (size_t)decoder->n_positions);
    table->on_device.prefixes = ARENA_ARRAY(arena, SharedPrefix, 2 * max_sequences);
    clear(table);
    return table;
}

void page_table_destroy(PageTable *table) {
    if (!table) return;
    VEC_FREE(&table->query_starts);
    VEC_FREE(&table->page_starts);
    VEC_FREE(&table->pages);
    VEC_FREE(&table->prefixes);
    free(table);
}

void page_table_add(PageTable *table, const Ids *pages, int n_queries) {
    int32_t query_end = VEC_LAST(&table->query_starts) + n_queries;
    ids_append(&table->pages, pages->items, pages->n);
    VEC_PUSH(&table->query_starts, query_end);
    VEC_PUSH(&table->page_starts, (int32_t)table->pages.n);

    PagedBatch *batch = &table->batch;
    batch->n_sequences++;
    batch->n_decode += n_queries == 1;
    batch->n_queries = query_end;
    batch->max_keys = MAX(batch->max_keys, (int)pages->n);
}

static void send_prefixes(PageTable *table) {
    int n_decode = table->batch.n_decode;
    table->prefixes.n = 2 * (size_t)n_decode;
    VEC_RESERVE(&table->prefixes, table->prefixes.n);
    shared_prefixes_find(table->prefixes.items, table->page_starts.items, table->pages.items,
                         n_decode, table->heads);
    UPLOAD_VEC(table->device, table->on_device.prefixes, &table->prefixes);
    table->batch.prefixes = table->on_device.prefixes;
}

PagedBatch page_table_send(PageTable *table) {
    if (table->device->uses.shared_prefix && table->batch.n_decode > 0) send_prefixes(table);
    UPLOAD_VEC(table->device, table->on_device.query_starts, &table->query_starts);
    UPLOAD_VEC(table->device, table->on_device.page_starts, &table->page_starts);
    UPLOAD_VEC(table->device, table->on_device.pages, &table->pages);
    PagedBatch batch = table->batch;
    clear(table);
    return batch;
}
