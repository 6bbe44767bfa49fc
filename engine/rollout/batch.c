#include "engine/rollout/batch.h"

#include <assert.h>

typedef struct {
    const Ids *ids, *pages;
    size_t first; /* its tokens are from here to pages->n */
    bool store;
} Segment;

struct Batch {
    Pass *pass;
    VEC(Segment) segments;
    Ids own_pages;   /* of every token in the batch */
    int32_t *places; /* [n_pages]: 0 for a page outside the batch, otherwise its place + 1 */

    Ids ids, positions, token_pages, query_starts, page_starts, pages;
    struct {
        int32_t *token_pages, *query_starts, *page_starts, *pages;
    } on_device;
    Paging paging;
};

Batch *batch_create(Arena *arena, Pass *pass, int n_pages, int max_sequences) {
    const Decoder *decoder = pass->decoder;
    Batch *batch = NEW(Batch);
    batch->pass = pass;
    batch->places = NEW_ARRAY(int32_t, n_pages);
    batch->on_device.token_pages = ARENA_ARRAY(arena, int32_t, pass->max_tokens);
    batch->on_device.query_starts = ARENA_ARRAY(arena, int32_t, max_sequences + 1);
    batch->on_device.page_starts = ARENA_ARRAY(arena, int32_t, max_sequences + 1);
    batch->on_device.pages =
        ARENA_ARRAY(arena, int32_t, (size_t)max_sequences * (size_t)decoder->n_positions);
    batch->paging =
        (Paging){.kv = arena_acts(arena, n_pages,
                                  decoder->shape.n_layers * heads_kv_width(decoder->shape.heads)),
                 .n_pages = n_pages,
                 .token_pages = batch->on_device.token_pages};
    return batch;
}

void batch_destroy(Batch *batch) {
    if (!batch) return;
    Ids *arrays[] = {&batch->own_pages,   &batch->ids,          &batch->positions,
                     &batch->token_pages, &batch->query_starts, &batch->page_starts,
                     &batch->pages};
    for (size_t i = 0; i < COUNT_OF(arrays); i++) VEC_FREE(arrays[i]);
    VEC_FREE(&batch->segments);
    free(batch->places);
    free(batch);
}

int batch_room(const Batch *batch) { return batch->pass->max_tokens - (int)batch->own_pages.n; }

void batch_add(Batch *batch, const Ids *ids, const Ids *pages, int n_tokens, bool store) {
    assert(n_tokens > 0 && n_tokens <= batch_room(batch));
    size_t first = pages->n - (size_t)n_tokens;
    VEC_PUSH(&batch->segments, (Segment){ids, pages, first, store});
    ids_append(&batch->own_pages, pages->items + first, (size_t)n_tokens);
    for (size_t i = first; i < pages->n; i++) batch->places[pages->items[i]] = INT32_MAX;
}

bool batch_has_page(const Batch *batch, int32_t page) { return batch->places[page] != 0; }

int32_t batch_place_of(const Batch *batch, int32_t page) { return batch->places[page] - 1; }

static int count_tokens(const Segment *segment) {
    return (int)(segment->pages->n - segment->first);
}

static void place_segment(Batch *batch, const Segment *segment) {
    for (size_t i = segment->first; i < segment->pages->n; i++) {
        int32_t page = segment->pages->items[i];
        VEC_PUSH(&batch->ids, segment->ids->items[i]);
        VEC_PUSH(&batch->positions, (int32_t)i);
        VEC_PUSH(&batch->token_pages, segment->store ? page : -1);
        batch->places[page] = (int32_t)batch->ids.n;
    }
    ids_append(&batch->pages, segment->pages->items, segment->pages->n);
    VEC_PUSH(&batch->query_starts, (int32_t)batch->ids.n);
    VEC_PUSH(&batch->page_starts, (int32_t)batch->pages.n);

    PagedBatch *paged = &batch->paging.batch;
    paged->n_sequences++;
    paged->max_queries = MAX(paged->max_queries, count_tokens(segment));
    paged->max_keys = MAX(paged->max_keys, (int)segment->pages->n);
}

void batch_run(Batch *batch, const Adapter *adapter) {
    PagedBatch *paged = &batch->paging.batch;
    *paged = (PagedBatch){.query_starts = batch->on_device.query_starts,
                          .page_starts = batch->on_device.page_starts,
                          .pages = batch->on_device.pages};
    VEC_PUSH(&batch->query_starts, 0);
    VEC_PUSH(&batch->page_starts, 0);
    for (size_t s = 0; s < batch->segments.n; s++)
        if (count_tokens(&batch->segments.items[s]) == 1)
            place_segment(batch, &batch->segments.items[s]);
    paged->n_decode = paged->n_sequences;
    for (size_t s = 0; s < batch->segments.n; s++)
        if (count_tokens(&batch->segments.items[s]) > 1)
            place_segment(batch, &batch->segments.items[s]);

    Device *device = batch->pass->decoder->device;
    UPLOAD_VEC(device, batch->on_device.token_pages, &batch->token_pages);
    UPLOAD_VEC(device, batch->on_device.query_starts, &batch->query_starts);
    UPLOAD_VEC(device, batch->on_device.page_starts, &batch->page_starts);
    UPLOAD_VEC(device, batch->on_device.pages, &batch->pages);
    pass_forward_paged(batch->pass, adapter, &batch->ids, &batch->positions, &batch->paging);
}

void batch_clear(Batch *batch) {
    for (size_t i = 0; i < batch->own_pages.n; i++) batch->places[batch->own_pages.items[i]] = 0;
    batch->segments.n = batch->own_pages.n = batch->ids.n = batch->positions.n = 0;
    batch->token_pages.n = batch->query_starts.n = batch->page_starts.n = batch->pages.n = 0;
}
