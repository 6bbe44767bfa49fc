#include "engine/base/pulse.h"

#include <stdatomic.h>

static _Atomic uint64_t n_beats;

void pulse_beat(void) { atomic_fetch_add_explicit(&n_beats, 1, memory_order_relaxed); }

uint64_t pulse_count(void) { return atomic_load_explicit(&n_beats, memory_order_relaxed); }
