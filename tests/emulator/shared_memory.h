/* shared_memory.h: a block's dynamic shared memory, and the asynchronous copies into it. */
#ifndef TESTS_EMULATOR_SHARED_MEMORY_H
#define TESTS_EMULATOR_SHARED_MEMORY_H
#include <cstddef>

namespace emulator {

/* What a kernel may opt in to on an A100; an H100 allows more. */
constexpr size_t MAX_SHARED_BYTES = size_t{163} << 10;

/* Around each block. Fresh bytes are 0xff: NaN as bf16 or float, and -1 as an index. Closing
 * faults if bytes just outside were written, or a copy was never waited for. */
void shared_open(size_t n_bytes);
void shared_close();

void *shared_start();

/* Faults unless `row` is 16 aligned bytes of dynamic or static shared memory. */
void shared_check_row(const char *operation, const void *row);

/* The running thread's cp.async. A destination holds 0xff from the start of its copy until the
 * wait that covers it. */
void async_copy(void *shared, const void *global, bool valid);
void async_commit();
void async_wait(int n_pending_groups);

} // namespace emulator
#endif
