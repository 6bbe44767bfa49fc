/* transfers.cu: copies between the host and the GPU. They pass through pinned memory, so that the
 * host can go on while the stream catches up with them. */
#include <cassert>
#include <cstdlib>
#include <cstring>

#include "kernels/cuda/threads.cuh"

/* Enough for the scores of 50,000 tokens. A larger fetch must allocate, which waits for the GPU. */
constexpr size_t FETCH_BYTES = size_t{1} << 20;
constexpr int FEED_THREADS = 128;

struct Pinned {
    char *bytes;
    size_t capacity;
    cudaEvent_t copied; /* follows its last copy */
};

struct Fetch {
    Pinned pinned;
    void *host;
    size_t n_bytes;
};

/* Uploads fill one stage while the stream empties the other. */
struct Transfers {
    Pinned stages[2];
    size_t stage, staged_bytes;
    Fetch fetches[QUEUE_FETCHES];
    Ticket next_ticket;
};

static bool allocate(CudaDevice *cuda, Pinned *pinned, size_t n_bytes) {
    void *bytes = nullptr;
    if (!cuda_check(cuda, cudaMallocHost(&bytes, n_bytes), "cudaMallocHost")) return false;
    if (pinned->bytes) {
        cuda_wait(cuda);
        cudaFreeHost(pinned->bytes);
    }
    pinned->bytes = static_cast<char *>(bytes);
    pinned->capacity = n_bytes;
    return true;
}

static void mark_copied(CudaDevice *cuda, const Pinned &pinned) {
    cuda_check(cuda, cudaEventRecord(pinned.copied, cuda->stream), "cudaEventRecord");
}

static void await_copied(CudaDevice *cuda, const Pinned &pinned) {
    cuda_check(cuda, cudaEventSynchronize(pinned.copied), "running on the GPU");
}

/* This waits only if the stream is a whole stage behind. */
void *cuda_stage(CudaDevice *cuda, size_t n_bytes) {
    constexpr size_t ALIGNMENT = 64;
    Transfers *transfers = cuda->transfers;
    if (n_bytes > CUDA_STAGING_BYTES - transfers->staged_bytes) {
        mark_copied(cuda, transfers->stages[transfers->stage]);
        transfers->stage = 1 - transfers->stage;
        transfers->staged_bytes = 0;
        await_copied(cuda, transfers->stages[transfers->stage]);
    }
    char *staged = transfers->stages[transfers->stage].bytes + transfers->staged_bytes;
    transfers->staged_bytes += divide_up(n_bytes, ALIGNMENT) * ALIGNMENT;
    return staged;
}

void cuda_send(CudaDevice *cuda, void *memory, const void *staged, size_t n_bytes) {
    cuda_check(cuda, cudaMemcpyAsync(memory, staged, n_bytes, cudaMemcpyHostToDevice, cuda->stream),
               "copying to the GPU");
}

static void receive(CudaDevice *cuda, void *host, const void *memory, size_t n_bytes) {
    cuda_check(cuda, cudaMemcpyAsync(host, memory, n_bytes, cudaMemcpyDeviceToHost, cuda->stream),
               "copying from the GPU");
}

static void upload(Device *device, void *memory, const void *host, size_t n_bytes) {
    CudaDevice *cuda = cuda_of(device);
    for (size_t done = 0; done < n_bytes; done += CUDA_STAGING_BYTES) {
        size_t piece_bytes = std::min(n_bytes - done, CUDA_STAGING_BYTES);
        void *staged = cuda_stage(cuda, piece_bytes);
        memcpy(staged, static_cast<const char *>(host) + done, piece_bytes);
        cuda_send(cuda, static_cast<char *>(memory) + done, staged, piece_bytes);
    }
}

static void download(Device *device, void *host, const void *memory, size_t n_bytes) {
    receive(cuda_of(device), host, memory, n_bytes);
    cuda_wait(cuda_of(device));
}

/* The calling thread's own stream does not wait for the device's, which is non-blocking. */
static bool peek(Device *device, void *host, const void *memory, size_t n_bytes) {
    return cudaSetDevice(cuda_of(device)->index) == cudaSuccess &&
           cudaMemcpyAsync(host, memory, n_bytes, cudaMemcpyDeviceToHost, cudaStreamPerThread) ==
               cudaSuccess &&
           cudaStreamSynchronize(cudaStreamPerThread) == cudaSuccess;
}

static Ticket fetch(Device *device, void *host, const void *memory, size_t n_bytes) {
    CudaDevice *cuda = cuda_of(device);
    Ticket ticket = cuda->transfers->next_ticket++;
    Fetch &slot = cuda->transfers->fetches[ticket % QUEUE_FETCHES];
    bool fits = n_bytes <= slot.pinned.capacity || allocate(cuda, &slot.pinned, 2 * n_bytes);
    slot.host = host;
    slot.n_bytes = fits ? n_bytes : 0;
    if (slot.n_bytes) receive(cuda, slot.pinned.bytes, memory, n_bytes);
    mark_copied(cuda, slot.pinned);
    return ticket;
}

static const char *collect(Device *device, Ticket ticket) {
    CudaDevice *cuda = cuda_of(device);
    assert(cuda->transfers->next_ticket - ticket - 1 < QUEUE_FETCHES);
    const Fetch &slot = cuda->transfers->fetches[ticket % QUEUE_FETCHES];
    await_copied(cuda, slot.pinned);
    if (cuda->failure[0]) return cuda->failure;
    if (slot.n_bytes) memcpy(slot.host, slot.pinned.bytes, slot.n_bytes);
    return nullptr;
}

/* ids[i] = samples[-1 - ids[i]].token where ids[i] < 0, in place. A thread takes one of [n]. */
static __global__ void feed_kernel(int32_t *ids, const Sample *samples, size_t n) {
    size_t i = grid_thread();
    if (i < n && ids[i] < 0) ids[i] = samples[-1 - ids[i]].token;
}

static void feed(Device *device, int32_t *ids, const Sample *samples, int n) {
    CUDA_RUN(cuda_of(device), feed_kernel, divide_up(n, FEED_THREADS), FEED_THREADS, 0, ids,
             samples, n);
}

static bool open_pinned(CudaDevice *cuda, Pinned *pinned, size_t n_bytes) {
    return allocate(cuda, pinned, n_bytes) &&
           cuda_check(cuda, cudaEventCreateWithFlags(&pinned->copied, cudaEventDisableTiming),
                      "cudaEventCreateWithFlags");
}

static void close_pinned(const Pinned &pinned) {
    if (pinned.copied) cudaEventDestroy(pinned.copied);
    if (pinned.bytes) cudaFreeHost(pinned.bytes);
}

bool cuda_open_transfers(CudaDevice *cuda) {
    cuda->base.upload = upload;
    cuda->base.download = download;
    cuda->base.peek = peek;
    cuda->base.queue.fetch = fetch;
    cuda->base.queue.collect = collect;
    cuda->base.queue.feed = feed;
    cuda->transfers = static_cast<Transfers *>(calloc(1, sizeof(Transfers)));
    if (!cuda->transfers) {
        cuda_fail(cuda, "preparing copies", "out of host memory");
        return false;
    }
    for (Pinned &stage : cuda->transfers->stages)
        if (!open_pinned(cuda, &stage, CUDA_STAGING_BYTES)) return false;
    for (Fetch &slot : cuda->transfers->fetches)
        if (!open_pinned(cuda, &slot.pinned, FETCH_BYTES)) return false;
    return true;
}

void cuda_close_transfers(CudaDevice *cuda) {
    if (!cuda->transfers) return;
    for (const Pinned &stage : cuda->transfers->stages) close_pinned(stage);
    for (const Fetch &slot : cuda->transfers->fetches) close_pinned(slot.pinned);
    free(cuda->transfers);
}
