/* nccl.cu: a Reducer on NCCL, whose collectives run on a stream of their own beside the device's.
 * The two share one first failure. */
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <nccl.h>
#include <unistd.h>

#include "kernels/cuda/context.cuh"
#include "kernels/reducer.h"

static_assert(sizeof(ncclUniqueId) == NCCL_ID_BYTES);

/* NCCL picks its algorithm and kernel by size, so the warm-up climbs past the size of a bucket. */
constexpr size_t WARM_UP_LEAST = 4, WARM_UP_MOST = size_t{8} << 20, WARM_UP_FACTOR = 8;
constexpr useconds_t POLL_US = 20;

struct Nccl {
    decltype(&ncclGetVersion) get_version;
    decltype(&ncclGetUniqueId) get_unique_id;
    decltype(&ncclCommInitRank) init_rank;
    decltype(&ncclAllReduce) all_reduce;
    decltype(&ncclReduceScatter) reduce_scatter;
    decltype(&ncclAllGather) all_gather;
    decltype(&ncclCommGetAsyncError) get_async_error;
    decltype(&ncclCommFinalize) finalize;
    decltype(&ncclCommDestroy) destroy;
    decltype(&ncclCommAbort) abort;
    decltype(&ncclGetErrorString) error_string;
    decltype(&ncclGetLastError) last_error;
};

struct NcclReducer {
    Reducer base;
    CudaDevice *cuda;
    Nccl nccl;
    ncclComm_t comm; /* null once aborted */
    int rank;
    cudaStream_t stream;
    cudaEvent_t ready; /* a wait binds to the latest record, so one event serves all buckets */
    bool busy;         /* between a start and its finish */
};

static NcclReducer *nccl_of(Reducer *reducer) { return reinterpret_cast<NcclReducer *>(reducer); }

static bool load_library(Nccl *nccl, char why[DEVICE_MESSAGE_BYTES]) {
    /* By default NCCL connects an algorithm, allocating and waiting for peers, at its first use. */
    setenv("NCCL_RUNTIME_CONNECT", "0", 0);
    char name[32];
    snprintf(name, sizeof name, "libnccl.so.%d", NCCL_MAJOR);
    void *library = library_open(name, nullptr);
    if (library && find(nccl->get_version, library, "ncclGetVersion") &&
        find(nccl->get_unique_id, library, "ncclGetUniqueId") &&
        find(nccl->init_rank, library, "ncclCommInitRank") &&
        find(nccl->all_reduce, library, "ncclAllReduce") &&
        find(nccl->reduce_scatter, library, "ncclReduceScatter") &&
        find(nccl->all_gather, library, "ncclAllGather") &&
        find(nccl->get_async_error, library, "ncclCommGetAsyncError") &&
        find(nccl->finalize, library, "ncclCommFinalize") &&
        find(nccl->destroy, library, "ncclCommDestroy") &&
        find(nccl->abort, library, "ncclCommAbort") &&
        find(nccl->error_string, library, "ncclGetErrorString") &&
        find(nccl->last_error, library, "ncclGetLastError"))
        return true;
    snprintf(why, DEVICE_MESSAGE_BYTES,
             "cannot load NCCL (install it, or add its folder to LD_LIBRARY_PATH): %s", dlerror());
    return false;
}

/* The status gives only a kind of error; the cause is in NCCL's last warning, if there is one. */
static void describe(char why[DEVICE_MESSAGE_BYTES], const Nccl *nccl, ncclResult_t status) {
    const char *warning = nccl->last_error(nullptr);
    snprintf(why, DEVICE_MESSAGE_BYTES, "%s%s%s", nccl->error_string(status),
             warning[0] ? ": " : "", warning);
}

static void name_version(char *name, size_t n_bytes, int version) {
    snprintf(name, n_bytes, "NCCL %d.%d.%d", version / 10000, version / 100 % 100, version % 100);
}

static bool nccl_check(NcclReducer *reducer, ncclResult_t status, const char *what) {
    if (status == ncclSuccess) return true;
    char reason[DEVICE_MESSAGE_BYTES];
    describe(reason, &reducer->nccl, status);
    cuda_fail(reducer->cuda, what, reason);
    return false;
}

/* Makes the next collective wait for the device's work so far. Returns whether it should start. */
static bool follow_device(NcclReducer *reducer) {
    CudaDevice *cuda = reducer->cuda;
    if (cuda->failure[0]) return false;
    reducer->busy = true;
    return cuda_check(cuda, cudaEventRecord(reducer->ready, cuda->stream), "cudaEventRecord") &&
           cuda_check(cuda, cudaStreamWaitEvent(reducer->stream, reducer->ready, 0),
                      "cudaStreamWaitEvent");
}

static void all_reduce(Reducer *base, float *values, size_t n) {
    NcclReducer *reducer = nccl_of(base);
    if (follow_device(reducer))
        nccl_check(reducer,
                   reducer->nccl.all_reduce(values, values, n, ncclFloat32, ncclSum, reducer->comm,
                                            reducer->stream),
                   "ncclAllReduce");
}

/* NCCL works in place when the result is the rank's own row. */
static void reduce_scatter(Reducer *base, float *values, size_t n) {
    NcclReducer *reducer = nccl_of(base);
    if (follow_device(reducer))
        nccl_check(reducer,
                   reducer->nccl.reduce_scatter(values, values + reducer->rank * n, n, ncclFloat32,
                                                ncclSum, reducer->comm, reducer->stream),
                   "ncclReduceScatter");
}

static void all_gather(Reducer *base, float *values, const float *own, size_t n) {
    NcclReducer *reducer = nccl_of(base);
    if (follow_device(reducer))
        nccl_check(
            reducer,
            reducer->nccl.all_gather(own, values, n, ncclFloat32, reducer->comm, reducer->stream),
            "ncclAllGather");
}

/* Whether there is more to wait for. After a network error NCCL's kernel never ends, so a plain
 * cudaStreamSynchronize would hang. */
static bool still_running(NcclReducer *reducer) {
    if (reducer->cuda->failure[0]) return false;
    cudaError_t progress = cudaStreamQuery(reducer->stream);
    ncclResult_t state = ncclSuccess;
    return (progress == cudaErrorNotReady ||
            cuda_check(reducer->cuda, progress, "running on the GPU")) &&
           nccl_check(reducer, reducer->nccl.get_async_error(reducer->comm, &state),
                      "ncclCommGetAsyncError") &&
           nccl_check(reducer, state, "summing over ranks with NCCL") &&
           progress == cudaErrorNotReady;
}

/* Stops NCCL's kernels, for which any cudaFree would otherwise wait. */
static void abort_comm(NcclReducer *reducer) {
    if (reducer->comm) reducer->nccl.abort(reducer->comm);
    reducer->comm = nullptr;
}

/* The host has seen the sums end, so whatever it gives the device next comes after them. */
static const char *finish(Reducer *base) {
    NcclReducer *reducer = nccl_of(base);
    while (still_running(reducer)) usleep(POLL_US);
    reducer->busy = false;
    if (!reducer->cuda->failure[0]) return nullptr;
    abort_comm(reducer);
    return reducer->cuda->failure;
}

/* Accepts a partly opened reducer. Sums that nobody waited for may never end, and are aborted. */
static void close_reducer(Reducer *base) {
    NcclReducer *reducer = nccl_of(base);
    if (reducer->comm && !reducer->busy && !reducer->cuda->failure[0] &&
        reducer->nccl.finalize(reducer->comm) == ncclSuccess)
        reducer->nccl.destroy(reducer->comm);
    else
        abort_comm(reducer);
    if (reducer->ready) cudaEventDestroy(reducer->ready);
    if (reducer->stream) cudaStreamDestroy(reducer->stream);
    free(reducer);
}

/* With priority, a sum's few blocks start as soon as any block of the backward pass ends. */
static bool open_stream(NcclReducer *reducer) {
    CudaDevice *cuda = reducer->cuda;
    int least = 0, greatest = 0;
    return cuda_check(cuda, cudaDeviceGetStreamPriorityRange(&least, &greatest),
                      "cudaDeviceGetStreamPriorityRange") &&
           cuda_check(
               cuda,
               cudaStreamCreateWithPriority(&reducer->stream, cudaStreamNonBlocking, greatest),
               "cudaStreamCreateWithPriority") &&
           cuda_check(cuda, cudaEventCreateWithFlags(&reducer->ready, cudaEventDisableTiming),
                      "cudaEventCreateWithFlags");
}

/* NCCL takes the thread's current GPU, which opening the device has set. */
static bool join(NcclReducer *reducer, const char id[NCCL_ID_BYTES], int rank, int n_ranks) {
    int version = 0;
    if (!nccl_check(reducer, reducer->nccl.get_version(&version), "ncclGetVersion")) return false;
    name_version(reducer->base.description, sizeof reducer->base.description, version);
    ncclUniqueId unique;
    memcpy(&unique, id, sizeof unique);
    ncclComm_t comm = nullptr;
    if (!nccl_check(reducer, reducer->nccl.init_rank(&comm, n_ranks, unique, rank),
                    "ncclCommInitRank"))
        return false;
    reducer->comm = comm;
    reducer->rank = rank;
    return true;
}

static void warm_up(NcclReducer *reducer) {
    Device *device = &reducer->cuda->base;
    auto *zeros = static_cast<float *>(device->alloc(device, WARM_UP_MOST * sizeof(float)));
    if (!zeros) return cuda_fail(reducer->cuda, "starting NCCL", "out of GPU memory");
    device->zero(device, zeros, WARM_UP_MOST * sizeof(float));
    for (size_t n = WARM_UP_LEAST; n <= WARM_UP_MOST; n *= WARM_UP_FACTOR) {
        all_reduce(&reducer->base, zeros, n);
        finish(&reducer->base);
    }
    device->release(device, zeros);
}

bool nccl_version(char answer[DEVICE_MESSAGE_BYTES]) {
    Nccl nccl;
    if (!load_library(&nccl, answer)) return false;
    int version = 0;
    ncclResult_t status = nccl.get_version(&version);
    if (status == ncclSuccess)
        name_version(answer, DEVICE_MESSAGE_BYTES, version);
    else
        describe(answer, &nccl, status);
    return status == ncclSuccess;
}

bool nccl_make_id(char id[NCCL_ID_BYTES], char why[DEVICE_MESSAGE_BYTES]) {
    Nccl nccl;
    if (!load_library(&nccl, why)) return false;
    ncclUniqueId unique = {};
    ncclResult_t status = nccl.get_unique_id(&unique);
    memcpy(id, &unique, sizeof unique);
    if (status == ncclSuccess) return true;
    char reason[DEVICE_MESSAGE_BYTES];
    describe(reason, &nccl, status);
    snprintf(why, DEVICE_MESSAGE_BYTES, "ncclGetUniqueId: %.480s", reason);
    return false;
}

Reducer *nccl_reducer_open(Device *cuda, const char id[NCCL_ID_BYTES], int rank, int n_ranks,
                           char why[DEVICE_MESSAGE_BYTES]) {
    Nccl nccl;
    if (!load_library(&nccl, why)) return nullptr;
    auto *reducer = static_cast<NcclReducer *>(calloc(1, sizeof(NcclReducer)));
    if (!reducer) {
        snprintf(why, DEVICE_MESSAGE_BYTES, "out of host memory");
        return nullptr;
    }
    reducer->base = {"", all_reduce, reduce_scatter, all_gather, finish, close_reducer};
    reducer->cuda = cuda_of(cuda);
    reducer->nccl = nccl;
    if (open_stream(reducer) && join(reducer, id, rank, n_ranks)) warm_up(reducer);
    if (!reducer->cuda->failure[0]) return &reducer->base;
    snprintf(why, DEVICE_MESSAGE_BYTES, "%s", reducer->cuda->failure);
    close_reducer(&reducer->base);
    return nullptr;
}
