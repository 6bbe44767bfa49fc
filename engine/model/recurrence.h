/* recurrence.h: builds a pass's Recurrence: the order in which its tokens update recurrent state.
 */
#ifndef MODEL_RECURRENCE_H
#define MODEL_RECURRENCE_H
#include "engine/base/alloc.h"
#include "engine/model/arena.h"

/* Private. */
typedef struct {
    Device *device;
    int max_chunks, n_decode, n_slots;
    Ids walk_starts, history;
    VEC(DeltaChunk) chunks;
    int32_t from, before[CONV_HISTORY]; /* of the next token */
    bool is_cut;                        /* so the next token begins a chunk */
    struct {
        int32_t *walk_starts, *history;
        DeltaChunk *chunks;
    } on_device;
} RecurrenceTable;

RecurrenceTable recurrence_lay_out(Arena *arena, int max_tokens, int max_chunks);
void recurrence_free(RecurrenceTable *table);

/* Trees, by their `ends` and `positions`, which start at 0. They take a slot for each fork. */
void recurrence_add_trees(RecurrenceTable *table, const Ids *ends, const Ids *positions);

/* Or else sequences, in the order of the pass, with those of one token first. */

/* Its state is in the slot `from`, or it is new for NO_SLOT. */
void recurrence_begin_sequence(RecurrenceTable *table, int32_t from);
/* The state after it goes to the slot `snapshot`, unless that is NO_SLOT. */
void recurrence_add_token(RecurrenceTable *table, int32_t snapshot);
/* Likewise its last state. */
void recurrence_end_sequence(RecurrenceTable *table, int32_t to);

/* Uploads what was added, always to the same addresses, and starts afresh. */
Recurrence recurrence_send(RecurrenceTable *table);

#endif
