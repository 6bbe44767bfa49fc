#include "engine/model/recurrence.h"

#include <assert.h>

RecurrenceTable recurrence_lay_out(Arena *arena, int max_tokens, int max_chunks) {
    RecurrenceTable table = {.device = arena->device, .max_chunks = max_chunks};
    table.on_device.walk_starts = ARENA_ARRAY(arena, int32_t, max_chunks + 1);
    table.on_device.history = ARENA_ARRAY(arena, int32_t, (size_t)max_tokens * CONV_HISTORY);
    table.on_device.chunks = ARENA_ARRAY(arena, DeltaChunk, max_chunks);
    return table;
}

void recurrence_free(RecurrenceTable *table) {
    VEC_FREE(&table->walk_starts);
    VEC_FREE(&table->history);
    VEC_FREE(&table->chunks);
}

void recurrence_begin_sequence(RecurrenceTable *table, int32_t from) {
    VEC_PUSH(&table->walk_starts, (int32_t)table->chunks.n);
    table->from = from;
    table->is_cut = true;
    for (int back = 0; back < CONV_HISTORY; back++)
        table->before[back] =
            from == NO_SLOT ? NO_ROW : history_in_tails(from * CONV_HISTORY + back);
}

/* Makes `token` the next one's predecessor. */
static void follow(RecurrenceTable *table, int32_t token) {
    table->before[0] = token;
    memcpy(table->before + 1, table->history.items + (size_t)token * CONV_HISTORY,
           (CONV_HISTORY - 1) * sizeof *table->before);
}

void recurrence_add_token(RecurrenceTable *table, int32_t snapshot) {
    int32_t token = (int32_t)(table->history.n / CONV_HISTORY);
    if (table->is_cut)
        VEC_PUSH(&table->chunks, (DeltaChunk){token, 0, table->from, {NO_SLOT, NO_SLOT}});
    DeltaChunk *chunk = &VEC_LAST(&table->chunks);
    chunk->n_tokens++;
    chunk->to[0] = snapshot;
    table->is_cut = snapshot != NO_SLOT || chunk->n_tokens == CHUNK_TOKENS;
    table->from = CARRIED;
    ids_append(&table->history, table->before, CONV_HISTORY);
    follow(table, token);
}

void recurrence_end_sequence(RecurrenceTable *table, int32_t to) {
    VEC_LAST(&table->chunks).to[1] = to;
    table->n_decode += table->history.n == table->walk_starts.n * CONV_HISTORY;
}

void recurrence_add_trees(RecurrenceTable *table, const Ids *ends, const Ids *positions) {
    /* By position: the tokens above this one, and the slots of their states. */
    AUTO_FREE int32_t *path = NEW_ARRAY(int32_t, ends->n), *slots = NEW_ARRAY(int32_t, ends->n);
    for (int32_t token = 0; token < (int32_t)ends->n; token++) {
        int32_t depth = positions->items[token];
        if (depth == 0) {
            recurrence_begin_sequence(table, NO_SLOT);
        } else if (path[depth - 1] != token - 1) {
            table->from = slots[depth - 1];
            table->is_cut = true;
            follow(table, path[depth - 1]);
        }
        int32_t end = ends->items[token];
        bool forks = token + 1 < end && ends->items[token + 1] < end;
        path[depth] = token;
        slots[depth] = forks ? table->n_slots++ : NO_SLOT;
        recurrence_add_token(table, slots[depth]);
    }
}

Recurrence recurrence_send(RecurrenceTable *table) {
    assert(table->chunks.n <= (size_t)table->max_chunks);
    Recurrence recurrence = {.n_tokens = (int)(table->history.n / CONV_HISTORY),
                             .n_walks = (int)table->walk_starts.n,
                             .n_chunks = (int)table->chunks.n,
                             .n_decode = table->n_decode,
                             .n_slots = table->n_slots,
                             .walk_starts = table->on_device.walk_starts,
                             .chunks = table->on_device.chunks,
                             .history = table->on_device.history};
    VEC_PUSH(&table->walk_starts, recurrence.n_chunks);
    UPLOAD_VEC(table->device, table->on_device.walk_starts, &table->walk_starts);
    UPLOAD_VEC(table->device, table->on_device.chunks, &table->chunks);
    UPLOAD_VEC(table->device, table->on_device.history, &table->history);
    table->walk_starts.n = table->chunks.n = table->history.n = 0;
    table->n_decode = table->n_slots = 0;
    return recurrence;
}
