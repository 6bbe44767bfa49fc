#include "tests/emulator/device_memory.h"

#include <algorithm>
#include <cstdint>
#include <fcntl.h>
#include <map>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

#include "tests/emulator/block.h"

namespace emulator {
namespace {

constexpr size_t ADDRESS_BYTES = size_t{256} << 30, ALIGNMENT = 256;
/* Pages are opened and poisoned a chunk at a time, so a launch pays only for what it touches. */
constexpr size_t CHUNK_BYTES = size_t{256} << 10;
/* An allocation's range is a multiple of this, the largest page size in use. */
constexpr size_t GRAIN_BYTES = size_t{64} << 10, GUARD_BYTES = size_t{1} << 20;
constexpr char POISON = static_cast<char>(0xff);

enum class Chunk : char { FRESH, OPEN, CLOSED };

/* The caller's bytes are [start, start + n_bytes), at the end of the pages [first, last). */
struct Allocation {
    char *first, *last, *start;
    size_t n_bytes;
    std::vector<Chunk> chunks;

    char *chunk_start(size_t chunk) const { return std::min(first + chunk * CHUNK_BYTES, last); }
    size_t chunk_of(const char *address) const { return (address - first) / CHUNK_BYTES; }
};

struct OpenChunk {
    Allocation *allocation;
    size_t chunk;
};

struct Memory {
    char *base, *unused;
    size_t used_bytes, n_chunks;
    std::map<const char *, Allocation> by_last;
    std::vector<OpenChunk> open;
};

char *map_closed(void *address, size_t n_bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
    void *pages = mmap(address, n_bytes, PROT_NONE, flags, -1, 0);
    if (pages == MAP_FAILED) fault("cannot map %zu bytes for device memory", n_bytes);
    return static_cast<char *>(pages);
}

Memory &memory() {
    static char *const base = map_closed(nullptr, ADDRESS_BYTES);
    static Memory state = {base, base + GUARD_BYTES, 0, 0, {}, {}};
    return state;
}

size_t pad(size_t n_bytes, size_t multiple) {
    return (n_bytes + multiple - 1) / multiple * multiple;
}

Allocation *allocation_at(const char *address) {
    auto found = memory().by_last.upper_bound(address);
    bool inside = found != memory().by_last.end() && address >= found->second.first;
    return inside ? &found->second : nullptr;
}

void protect(const Allocation &allocation, size_t chunk, int access) {
    char *start = allocation.chunk_start(chunk);
    if (mprotect(start, allocation.chunk_start(chunk + 1) - start, access) != 0)
        fault("cannot change the access to device memory");
}

bool open_chunk(Allocation &allocation, size_t chunk) {
    if (allocation.chunks[chunk] == Chunk::OPEN) return false;
    protect(allocation, chunk, PROT_READ | PROT_WRITE);
    if (allocation.chunks[chunk] == Chunk::FRESH)
        std::fill(allocation.chunk_start(chunk), allocation.chunk_start(chunk + 1), POISON);
    allocation.chunks[chunk] = Chunk::OPEN;
    memory().open.push_back({&allocation, chunk});
    return true;
}

bool untouched(const char *from, const char *to) {
    return std::all_of(from, to, [](char byte) { return byte == POISON; });
}

bool margins_intact(const Allocation &allocation, size_t chunk) {
    constexpr size_t MARGIN_BYTES = 1024;
    size_t n_before = std::min<size_t>(allocation.start - allocation.first, MARGIN_BYTES);
    return (chunk > 0 || untouched(allocation.start - n_before, allocation.start)) &&
           (chunk + 1 < allocation.chunks.size() ||
            untouched(allocation.start + allocation.n_bytes, allocation.last));
}

} // namespace

void *memory_allocate(size_t n_bytes) {
    Memory &state = memory();
    if (n_bytes > device_bytes() - state.used_bytes) return nullptr;
    size_t range_bytes = pad(n_bytes, GRAIN_BYTES);
    char *first = state.unused, *last = first + range_bytes;
    state.unused = last + GUARD_BYTES;
    if (state.unused > state.base + ADDRESS_BYTES) fault("the device has run out of addresses");
    state.used_bytes += n_bytes;
    char *start = last - pad(n_bytes, ALIGNMENT);
    state.by_last[last] = {first, last, start, n_bytes,
                           std::vector(pad(range_bytes, CHUNK_BYTES) / CHUNK_BYTES, Chunk::FRESH)};
    state.n_chunks += state.by_last[last].chunks.size();
    state.open.reserve(state.n_chunks); /* the fault handler must not allocate */
    return start;
}

bool memory_free(void *start) {
    Allocation *allocation = allocation_at(static_cast<char *>(start));
    if (!allocation || allocation->start != start) return false;
    const char *last = allocation->last;
    map_closed(allocation->first, last - allocation->first);
    memory().used_bytes -= allocation->n_bytes;
    memory().n_chunks -= allocation->chunks.size();
    memory().by_last.erase(last);
    return true;
}

size_t device_bytes() {
    const char *gib = getenv("TWINROLL_EMULATOR_GIB");
    return (gib ? strtoul(gib, nullptr, 10) : 4) << 30;
}

size_t memory_used_bytes() { return memory().used_bytes; }

bool memory_owns(const void *address) {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(memory().base) <
           ADDRESS_BYTES;
}

bool memory_together(const void *one, const void *other) {
    const Allocation *allocation = allocation_at(static_cast<const char *>(one));
    return allocation && allocation == allocation_at(static_cast<const char *>(other));
}

bool memory_open(const void *start, size_t n_bytes) {
    if (n_bytes == 0) return true;
    const char *from = static_cast<const char *>(start);
    Allocation *allocation = allocation_at(from);
    if (!allocation || from < allocation->start || n_bytes > allocation->n_bytes ||
        static_cast<size_t>(from - allocation->start) > allocation->n_bytes - n_bytes)
        return false;
    size_t last_chunk = allocation->chunk_of(from + n_bytes - 1);
    for (size_t chunk = allocation->chunk_of(from); chunk <= last_chunk; chunk++)
        open_chunk(*allocation, chunk);
    return true;
}

bool memory_open_near(const void *address) {
    const char *byte = static_cast<const char *>(address);
    Allocation *allocation = allocation_at(byte);
    return allocation && open_chunk(*allocation, allocation->chunk_of(byte));
}

/* The kernel reads a process's own memory for it, whatever the pages' protection. */
void memory_read_aside(void *host, const void *start, size_t n_bytes) {
    int file = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
    if (!memory_owns(start) ||
        pread(file, host, n_bytes, reinterpret_cast<off_t>(start)) != static_cast<ssize_t>(n_bytes))
        fault("cannot read %zu bytes of device memory at %p", n_bytes, start);
    close(file);
}

void memory_close(const char *user) {
    for (auto [allocation, chunk] : memory().open) {
        if (!margins_intact(*allocation, chunk))
            fault("%s wrote outside an allocation of %zu bytes", user, allocation->n_bytes);
        protect(*allocation, chunk, PROT_NONE);
        allocation->chunks[chunk] = Chunk::CLOSED;
    }
    memory().open.clear();
}

} // namespace emulator
