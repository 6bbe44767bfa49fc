/* counts.h: what a program has asked of the emulated GPU. While it only counts, kernels, products
 * and copies are checked for their limits but not run, so real shapes take no time or memory. */
#ifndef TESTS_EMULATOR_COUNTS_H
#define TESTS_EMULATOR_COUNTS_H
#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
namespace emulator {
extern "C" {
#endif

typedef struct {
    size_t n_kernels;  /* that the GPU ran, a cuBLAS call as one, inside graphs too */
    size_t n_launches; /* by the host: of a kernel outside a graph, or of a whole graph */
    size_t n_captures; /* of graphs */
    size_t n_waits;    /* of the host, for a stream or an event */
    size_t n_copies, n_copied_bytes; /* to and from the host */
} Counts;

extern Counts counts;
/* Set before the device opens. Copies to the host then give zeros. */
extern bool only_counts;
/* Unless NULL, it hears of each call to cuBLAS. Each operand is read or written once. */
extern void (*on_product)(double flops, double bytes);

#ifdef __cplusplus
}
} // namespace emulator
#endif
#endif
