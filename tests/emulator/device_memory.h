/* device_memory.h: the emulated GPU's memory.
 *
 * Host code cannot touch it: its pages are open only during a launch or a call of the runtime or
 * cuBLAS. An allocation ends within 256 bytes of a range that always faults, and writes to the
 * bytes just around it are caught too. Fresh bytes are 0xff, and no address is used twice. */
#ifndef TESTS_EMULATOR_DEVICE_MEMORY_H
#define TESTS_EMULATOR_DEVICE_MEMORY_H
#include <cstddef>

namespace emulator {

/* 4 GiB, or TWINROLL_EMULATOR_GIB. */
size_t device_bytes();

/* Null if there is no room. */
void *memory_allocate(size_t n_bytes);
/* False unless `start` is that of a live allocation. */
bool memory_free(void *start);
size_t memory_used_bytes();

/* Whether the address is the device's, allocated or not. */
bool memory_owns(const void *address);
/* Whether both lie in one live allocation. */
bool memory_together(const void *one, const void *other);

/* Opens a range until `memory_close`. False unless it lies within one allocation. */
bool memory_open(const void *start, size_t n_bytes);
/* For the handler of a kernel's page fault: opens the pages near an address, if they are closed
 * and belong to an allocation. */
bool memory_open_near(const void *address);
/* Faults, naming `user`, if the bytes around an allocation were written. */
void memory_close(const char *user);
/* For any thread: reads without opening, and so disturbs no launch. */
void memory_read_aside(void *host, const void *start, size_t n_bytes);

} // namespace emulator
#endif
