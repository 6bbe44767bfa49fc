#include "tests/emulator/runtime.h"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <sstream>
#include <string>
#include <sys/mman.h>
#include <unistd.h>
#include <utility>
#include <vector>

#include "tests/emulator/block.h"
#include "tests/emulator/counts.h"
#include "tests/emulator/device_memory.h"
#include "tests/emulator/graphs.h"
#include "tests/emulator/shared_memory.h"
#include "tests/emulator/streams.h"

namespace emulator {

static Machine read_machine() {
    const char *variable = getenv("TWINROLL_EMULATOR_FLAW");
    std::string flaw = variable ? variable : "";
    Machine read = {flaw != "driver", flaw != "cublas", flaw == "capability" ? 7 : 8};
    read.is_busy = flaw == "busy";
    read.has_code = flaw != "code";
    return read;
}

Machine machine = read_machine();

namespace {

cudaError_t last_error = cudaSuccess;
int current_device = 0;

std::map<const char *, size_t> &pinned_ranges() {
    static std::map<const char *, size_t> sizes;
    return sizes;
}

bool is_pinned(const void *host) {
    const char *byte = static_cast<const char *>(host);
    auto range = pinned_ranges().upper_bound(byte);
    if (range == pinned_ranges().begin()) return false;
    --range;
    return byte < range->first + range->second;
}

/* Heaps and stacks lie high up, where a pair of ints in a struct hardly ever points. */
bool is_host_address(char *word) {
    constexpr uintptr_t LOWEST = uintptr_t{0x5000} << 32, HIGHEST = uintptr_t{1} << 48;
    auto address = reinterpret_cast<uintptr_t>(word);
    if (address < LOWEST || address >= HIGHEST || memory_owns(word)) return false;
    unsigned char resident = 0;
    return mincore(word - address % getpagesize(), 1, &resident) == 0;
}

/* The machine's numbers for the GPUs that this process sees. As in CUDA, the list ends at its
 * first entry that names none. */
std::vector<int> visible_gpus() {
    const char *installed = getenv("TWINROLL_EMULATOR_GPUS");
    const char *listed = getenv("CUDA_VISIBLE_DEVICES");
    long n_gpus = installed ? strtol(installed, nullptr, 10) : 1;
    std::vector<int> gpus;
    if (!listed) {
        for (int gpu = 0; gpu < n_gpus; gpu++) gpus.push_back(gpu);
        return gpus;
    }
    std::istringstream list(listed);
    for (int gpu = 0; list >> gpu && gpu >= 0 && gpu < n_gpus; list.ignore()) {
        if (std::count(gpus.begin(), gpus.end(), gpu)) return {};
        gpus.push_back(gpu);
    }
    return gpus;
}

bool is_visible(int device) {
    return device >= 0 && static_cast<size_t>(device) < visible_gpus().size();
}

cudaUUID_t uuid_of(int device) {
    cudaUUID_t uuid;
    memset(uuid.bytes, 0xe0, sizeof uuid.bytes);
    uuid.bytes[sizeof uuid.bytes - 1] = static_cast<char>(visible_gpus().at(device));
    return uuid;
}

} // namespace

cudaError_t runtime_report(cudaError_t error) { return last_error = error; }

void runtime_check_stream(const char *user, cudaStream_t stream) {
    if (stream || streams_exist()) stream_add_work(user, stream);
}

cudaUUID_t runtime_gpu_uuid() { return uuid_of(current_device); }

void runtime_check_words(const char *kernel, const void *argument, size_t n_bytes) {
    if (!streams_exist() || only_counts) return;
    for (size_t offset = 0; offset < n_bytes; offset += sizeof(char *)) {
        char *word = nullptr;
        memcpy(static_cast<void *>(&word), static_cast<const char *>(argument) + offset,
               sizeof word);
        if (is_host_address(word)) fault("%s: an argument holds the host address %p", kernel, word);
    }
}

} // namespace emulator

using namespace emulator;

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
 */

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char *cudaGetErrorString(cudaError_t error) {
    switch (error) {
    case cudaSuccess:
        return "no error";
    case cudaErrorInvalidValue:
        return "invalid argument";
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorDevicesUnavailable:
        return "CUDA-capable device(s) is/are busy or unavailable";
    case cudaErrorNoDevice:
        return "no CUDA-capable device is detected";
    default:
        return "unknown error";
    }
}

cudaError_t cudaGetDeviceCount(int *count) {
    if (!machine.has_driver) return cudaErrorInsufficientDriver;
    *count = static_cast<int>(visible_gpus().size());
    return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device) {
    if (!is_visible(device)) return runtime_report(cudaErrorInvalidDevice);
    if (machine.is_busy) return cudaErrorDevicesUnavailable;
    current_device = device;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *) {
    *attributes = {};
    return machine.has_code ? cudaSuccess : cudaErrorUnsupportedPtxVersion;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    if (!is_visible(device)) return runtime_report(cudaErrorInvalidDevice);
    *properties = {};
    snprintf(properties->name, sizeof properties->name, "emulated GPU");
    properties->uuid = uuid_of(device);
    properties->major = machine.capability;
    properties->sharedMemPerMultiprocessor = machine.multiprocessor_shared_bytes;
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    *free_bytes = device_bytes() - memory_used_bytes();
    *total_bytes = device_bytes();
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t n_bytes) {
    graph_forbid_in_capture(__func__);
    *memory = n_bytes ? memory_allocate(n_bytes) : nullptr;
    return *memory || !n_bytes ? cudaSuccess : runtime_report(cudaErrorMemoryAllocation);
}

cudaError_t cudaFree(void *memory) {
    graph_forbid_in_capture(__func__);
    return !memory || memory_free(memory) ? cudaSuccess : runtime_report(cudaErrorInvalidValue);
}

cudaError_t cudaMallocHost(void **host, size_t n_bytes) {
    graph_forbid_in_capture(__func__);
    *host = malloc(n_bytes);
    if (!*host) return runtime_report(cudaErrorMemoryAllocation);
    pinned_ranges()[static_cast<char *>(*host)] = n_bytes;
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *host) {
    graph_forbid_in_capture(__func__);
    if (!pinned_ranges().erase(static_cast<char *>(host)))
        return runtime_report(cudaErrorInvalidValue);
    free(host);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *memory, int byte, size_t n_bytes, cudaStream_t stream) {
    if (!only_counts) {
        if (!memory_open(memory, n_bytes)) return runtime_report(cudaErrorInvalidValue);
        memory_close(__func__);
    }
    graph_run_or_record(__func__, stream, Work::MEMORY, [=] {
        if (!memory_open(memory, n_bytes)) fault("cudaMemsetAsync: the memory has been freed");
        memset(memory, byte, n_bytes);
        memory_close("cudaMemsetAsync");
    });
    return cudaSuccess;
}

/* A copy runs at once, but the host must behave as if it were pending until it synchronises.
 * None may be captured: a graph would read the host's memory again at each launch. */
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t n_bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    if (stream == cudaStreamPerThread) {
        if (kind != cudaMemcpyDeviceToHost)
            fault("%s: a thread's own stream only downloads", __func__);
        memory_read_aside(to, from, n_bytes);
        return cudaSuccess;
    }
    stream_add_work(__func__, stream);
    if (n_bytes == 0) return cudaSuccess;
    bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
    bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
    if (to_device != memory_owns(to) || from_device != memory_owns(from))
        fault("%s: the pointers do not match the direction of the copy", __func__);
    if (to_device != from_device) {
        counts.n_copies++;
        counts.n_copied_bytes += n_bytes;
    }
    if (only_counts) {
        if (!to_device) memset(to, 0, n_bytes);
        return cudaSuccess;
    }

    bool in_bounds =
        (!to_device || memory_open(to, n_bytes)) && (!from_device || memory_open(from, n_bytes));
    if (in_bounds) {
        const char *bytes = static_cast<const char *>(from);
        if (is_pinned(from))
            stream_on_arrival(stream, [from, sent = std::string(bytes, n_bytes)] {
                if (memcmp(from, sent.data(), sent.size()) != 0)
                    fault("pinned memory changed while a copy from it was pending");
            });
        if (to_device)
            memcpy(to, from, n_bytes);
        else
            stream_on_arrival(stream, [to, sent = std::string(bytes, n_bytes)] {
                sent.copy(static_cast<char *>(to), sent.size());
            });
    }
    memory_close(__func__);
    return in_bounds ? cudaSuccess : runtime_report(cudaErrorInvalidValue);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
