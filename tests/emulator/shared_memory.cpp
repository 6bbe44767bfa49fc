#include "tests/emulator/shared_memory.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <sanitizer/asan_interface.h>
#include <vector>

#include "tests/emulator/block.h"
#include "tests/emulator/fiber.h"

/* The linker's bounds of zero-initialised statics, where __shared__ arrays end up; see end(3). */
extern "C" char edata[], end[];

namespace emulator {
namespace {

constexpr size_t ROW_BYTES = 16, ALIGNMENT = 128, MARGIN_BYTES = 1024;
constexpr size_t ARENA_BYTES = size_t{192} << 10;
constexpr char POISON = static_cast<char>(0xff);
static_assert(MARGIN_BYTES + MAX_SHARED_BYTES <= ARENA_BYTES);

/* The block's bytes are [first, last), as near to the guard at `limit` as alignment allows. */
char *first, *last, *limit;

struct Copy {
    void *destination;
    char bytes[ROW_BYTES];
    long group;
};

struct CopyQueue {
    std::vector<Copy> copies;
    long n_committed;
};

CopyQueue queues[MAX_BLOCK_THREADS];
long n_in_flight;

bool untouched(const char *from, const char *to) {
    return std::all_of(from, to, [](char byte) { return byte == POISON; });
}

bool holds_row(const char *from, const char *to, const void *row) {
    auto address = reinterpret_cast<uintptr_t>(row);
    return address >= reinterpret_cast<uintptr_t>(from) &&
           address + ROW_BYTES <= reinterpret_cast<uintptr_t>(to);
}

bool is_shared(const void *row) {
    return holds_row(first, last, row) || holds_row(edata, end, row);
}

void check_alignment(const char *operation, const void *row) {
    if (reinterpret_cast<uintptr_t>(row) % ROW_BYTES != 0)
        fault("%s: %p is not aligned to 16 bytes", operation, row);
}

} // namespace

void shared_open(size_t n_bytes) {
    if (!limit) limit = map_guarded(ARENA_BYTES) + ARENA_BYTES;
    first = limit - (n_bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    last = first + n_bytes;
    std::fill(first - MARGIN_BYTES, limit, POISON);
    ASAN_POISON_MEMORY_REGION(first - MARGIN_BYTES, MARGIN_BYTES);
    ASAN_POISON_MEMORY_REGION(last, limit - last);
}

void shared_close() {
    ASAN_UNPOISON_MEMORY_REGION(first - MARGIN_BYTES, limit - first + MARGIN_BYTES);
    if (!untouched(first - MARGIN_BYTES, first) || !untouched(last, limit))
        fault("a block wrote outside its %td bytes of dynamic shared memory", last - first);
    if (n_in_flight != 0) fault("a block ended with %ld cp.async copies in flight", n_in_flight);
}

void *shared_start() { return first; }

void shared_check_row(const char *operation, const void *row) {
    check_alignment(operation, row);
    if (!is_shared(row)) fault("%s: %p is outside the block's shared memory", operation, row);
}

void async_copy(void *shared, const void *global, bool valid) {
    shared_check_row("cp.async", shared);
    check_alignment("cp.async", global);
    if (is_shared(global)) fault("cp.async: the source %p is not global memory", global);
    CopyQueue &queue = queues[block_thread()];
    Copy copy = {shared, {}, queue.n_committed};
    if (valid) memcpy(copy.bytes, global, ROW_BYTES);
    queue.copies.push_back(copy);
    n_in_flight++;
    memset(shared, POISON, ROW_BYTES);
}

void async_commit() { queues[block_thread()].n_committed++; }

void async_wait(int n_pending_groups) {
    CopyQueue &queue = queues[block_thread()];
    auto copy = queue.copies.begin();
    for (; copy != queue.copies.end() && copy->group < queue.n_committed - n_pending_groups; ++copy)
        memcpy(copy->destination, copy->bytes, ROW_BYTES);
    n_in_flight -= copy - queue.copies.begin();
    queue.copies.erase(queue.copies.begin(), copy);
}

} // namespace emulator
