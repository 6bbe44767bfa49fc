#include "engine/model/forest.h"

void forest_add_chain(Forest *forest, const int32_t *ids, size_t n_ids) {
    ids_append(&forest->ids, ids, n_ids);
    for (size_t i = 0; i < n_ids; i++) {
        VEC_PUSH(&forest->positions, (int32_t)i);
        VEC_PUSH(&forest->ends, (int32_t)forest->ids.n);
    }
}

void forest_clear(Forest *forest) { forest->ids.n = forest->positions.n = forest->ends.n = 0; }

void forest_free(Forest *forest) {
    VEC_FREE(&forest->ids);
    VEC_FREE(&forest->positions);
    VEC_FREE(&forest->ends);
}
