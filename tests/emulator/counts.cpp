#include "tests/emulator/counts.h"

namespace emulator {

Counts counts;
bool only_counts;
void (*on_product)(double flops, double bytes);

} // namespace emulator
