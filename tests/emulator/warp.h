/* warp.h: the instructions that a warp's lanes execute together. `line` is the caller's. */
#ifndef TESTS_EMULATOR_WARP_H
#define TESTS_EMULATOR_WARP_H
#include <cstdint>

#include "tests/emulator/block.h"

namespace emulator {

/* The `bits` that lane `source` gave. */
uint64_t warp_shuffle(Site site, uint32_t mask, uint64_t bits, int source);
uint32_t warp_ballot(Site site, uint32_t mask, bool vote);

void warp_mma(int line, float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
/* Also faults on a bank conflict, which on a GPU would only be slow. */
void warp_ldmatrix(int line, uint32_t (&out)[4], const void *row, bool transpose);

} // namespace emulator
#endif
