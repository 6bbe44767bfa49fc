#include "tests/emulator/trace.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <map>

#include "tests/emulator/block.h"
#include "tests/emulator/device_memory.h"
#include "tests/emulator/launch.h"

namespace emulator {
namespace {

constexpr size_t MAX_INDICES = 4096;
/* The bits of any float or pair of bf16 but the tiniest make a larger number. */
constexpr int32_t MAX_INDEX = 1 << 20;

using Indices = std::vector<int32_t>;
using Pointers = std::map<const int32_t *, Indices>;

Indices read_indices(const int32_t *memory) {
    Indices indices;
    for (const int32_t *at = memory; at < memory + MAX_INDICES && memory_open(at, sizeof *at);
         at++) {
        int32_t value = 0;
        memcpy(&value, static_cast<const void *>(at), sizeof value);
        if (value < -MAX_INDEX || value > MAX_INDEX) break;
        indices.push_back(value);
    }
    memory_close("the trace");
    return indices;
}

Pointers find_pointers(const std::vector<std::string_view> &arguments) {
    Pointers pointers;
    for (std::string_view bytes : arguments)
        for (size_t at = 0; at + sizeof(void *) <= bytes.size(); at += sizeof(void *)) {
            const int32_t *word = nullptr;
            memcpy(static_cast<void *>(&word), &bytes[at], sizeof(void *));
            if (memory_owns(word)) pointers[word] = read_indices(word);
        }
    return pointers;
}

void print_launch(FILE *file, const Launch &launch,
                  const std::vector<std::string_view> &arguments) {
    Dl_info program = {};
    dladdr(launch.kernel, &program);
    fprintf(file, R"("kernel": %td, "grid": [%u, %u, %u], "block": [%u, %u, %u], "shared": %zu, )",
            static_cast<const char *>(launch.kernel) - static_cast<const char *>(program.dli_fbase),
            launch.grid.x, launch.grid.y, launch.grid.z, launch.block.x, launch.block.y,
            launch.block.z, launch.shared_bytes);
    fputs(R"("arguments": [)", file);
    for (size_t i = 0; i < arguments.size(); i++) {
        fputs(i ? ", \"" : "\"", file);
        for (char byte : arguments[i]) fprintf(file, "%02x", static_cast<uint8_t>(byte));
        fputs("\"", file);
    }
    fputs("]", file);
}

void print_unchanged(FILE *file, const Pointers &before) {
    const char *separator = "";
    for (const auto &[address, indices] : before) {
        Indices now = read_indices(address);
        fprintf(file, R"(%s"%)" PRIuPTR R"(": [)", separator, reinterpret_cast<uintptr_t>(address));
        for (size_t i = 0; i < std::min(now.size(), indices.size()) && now[i] == indices[i]; i++)
            fprintf(file, i ? ", %d" : "%d", now[i]);
        fputs("]", file);
        separator = ", ";
    }
}

} // namespace

void trace_launch(const Launch &launch, const std::vector<std::string_view> &arguments,
                  const std::function<void()> &body) {
    static const char *const path = getenv("TWINROLL_EMULATOR_TRACE");
    Pointers before = path ? find_pointers(arguments) : Pointers();
    launch_run(launch, body);
    if (!path) return;
    FILE *file = fopen(path, "a");
    if (!file) fault("cannot write the trace %s", path);
    fputs("{", file);
    print_launch(file, launch, arguments);
    fputs(R"(, "pointers": {)", file);
    print_unchanged(file, before);
    fputs("}}\n", file);
    if (fclose(file) != 0) fault("cannot write the trace %s", path);
}

} // namespace emulator
