#include "engine/inference/batch.h"

#include <assert.h>

#include "engine/inference/page_table.h"

typedef struct {
    const Ids *ids, *pages;
    size_t first; /* its tokens are from here to pages->n */
    bool store;
} Segment;

struct Batch {
    Pass *pass;
    int max_sequences;
    VEC(Segment) segments;
    Ids own_pages;   /* of every token in the batch */
    int32_t *places; /* [n_pages]: 0 for a page outside the batch, otherwise its place + 1 */

    Ids ids, positions, token_pages;
    int32_t *device_token_pages;
    PageTable *table;
    Paging paging;
};

Batch *batch_create(Arena *arena, Pass *pass, int n_pages, int max_sequences) {
    const Decoder *decoder = pass->decoder;
    Batch *batch = NEW(Batch);
    batch->pass = pass;
    batch->max_sequences = MIN(max_sequences, pass->max_tokens);
    batch->places = NEW_ARRAY(int32_t, n_pages);
    batch->device_token_pages = ARENA_ARRAY(arena, int32_t, pass->max_tokens);
    batch->table = page_table_create(arena, decoder, max_sequences);
    batch->paging =
        (Paging){.kv = arena_acts(arena, n_pages,
                                  decoder->shape.n_layers * heads_kv_width(decoder->shape.heads)),
                 .n_pages = n_pages,
                 .token_pages = batch->device_token_pages};
    return batch;
}

void batch_destroy(Batch *batch) {
    if (!batch) return;
    Device *device = batch->pass->decoder->device;
    device->queue.forget_graphs(device);
    page_table_destroy(batch->table);
    Ids *arrays[] = {&batch->own_pages, &batch->ids, &batch->positions, &batch->token_pages};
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
    page_table_add(batch->table, segment->pages, count_tokens(segment));
}

/* A graph serves one size, so there are few: powers of two up to 16, multiples of 16 up to 128, and
 * then four to each doubling. */
static int padded_size(int n_sequences) {
    int size = 1;
    while (size < n_sequences) size *= 2;
    return size <= 16 ? size : round_up(n_sequences, MAX(16, size / 8));
}

/* A dummy stores nothing, and reads the last page of a real sequence, of which there are more. */
static void pad_with_dummies(Batch *batch) {
    int size = MIN(padded_size((int)batch->ids.n), batch->max_sequences);
    for (size_t i = 0; (int)batch->ids.n < size; i++) {
        VEC_PUSH(&batch->ids, 0);
        VEC_PUSH(&batch->positions, 0);
        VEC_PUSH(&batch->token_pages, -1);
        page_table_add(batch->table, &(Ids){.items = &batch->own_pages.items[i], .n = 1}, 1);
    }
}

static bool wants_samples(const Batch *batch) {
    for (size_t i = 0; i < batch->ids.n; i++)
        if (batch->ids.items[i] < 0) return true;
    return false;
}

static void send_inputs(Batch *batch, const Sample *samples) {
    Pass *pass = batch->pass;
    Device *device = pass->decoder->device;
    pass->n_tokens = (int)batch->ids.n;
    UPLOAD_VEC(device, pass->ids, &batch->ids);
    UPLOAD_VEC(device, pass->positions, &batch->positions);
    UPLOAD_VEC(device, batch->device_token_pages, &batch->token_pages);
    batch->paging.batch = page_table_send(batch->table);
    if (wants_samples(batch)) device->queue.feed(device, pass->ids, samples, pass->n_tokens);
}

typedef struct {
    Batch *batch;
    const Adapter *adapter;
} Forward;

static void run_forward(void *user) {
    const Forward *forward = user;
    pass_forward_paged(forward->batch->pass, forward->adapter, &forward->batch->paging);
}

void batch_run(Batch *batch, const Adapter *adapter, const Sample *samples) {
    for (size_t s = 0; s < batch->segments.n; s++)
        if (count_tokens(&batch->segments.items[s]) == 1)
            place_segment(batch, &batch->segments.items[s]);
    for (size_t s = 0; s < batch->segments.n; s++)
        if (count_tokens(&batch->segments.items[s]) > 1)
            place_segment(batch, &batch->segments.items[s]);

    Device *device = batch->pass->decoder->device;
    bool is_decode = batch->ids.n == batch->segments.n;
    bool is_graph = is_decode && device->uses.graphs;
    if (is_graph) pad_with_dummies(batch);
    device->queue.enter(device, is_decode ? PHASE_DECODE : PHASE_PREFILL);
    send_inputs(batch, samples);

    /* An update changes an adapter's values, and none of its addresses. */
    GraphKey key = {{(uintptr_t)batch, (uintptr_t)adapter, batch->ids.n,
                     (uintptr_t)batch->paging.batch.prefixes}};
    Forward forward = {batch, adapter};
    if (is_graph)
        device->queue.replay(device, &key, run_forward, &forward);
    else
        run_forward(&forward);
}

void batch_clear(Batch *batch) {
    for (size_t i = 0; i < batch->own_pages.n; i++) batch->places[batch->own_pages.items[i]] = 0;
    batch->segments.n = batch->own_pages.n = batch->ids.n = batch->positions.n = 0;
    batch->token_pages.n = 0;
}
