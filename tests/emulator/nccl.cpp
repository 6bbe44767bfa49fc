/* nccl.cpp: stand-ins for the NCCL calls that the back end makes, across processes. They return
 * NCCL's error where it has one, and fault where it would hang or give wrong sums.
 *
 * An all-reduce takes its input at once and leaves NaN in its output. The ranks trade and add only
 * when something waits for the stream. */
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <nccl.h>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "tests/emulator/block.h"
#include "tests/emulator/counts.h"
#include "tests/emulator/device_memory.h"
#include "tests/emulator/mesh.h"
#include "tests/emulator/runtime.h"
#include "tests/emulator/streams.h"

using namespace emulator;

struct ncclComm {
    enum { OPEN, FINALIZED, DESTROYED } stage;
    ncclResult_t state;
    Mesh mesh;
    void *buffers[2]; /* of the algorithms for small and for large messages, once connected */
    const char *last_output;
    size_t n_started, n_ended;
    FILE *log;
};

namespace {

constexpr char ID_PREFIX[] = "twinroll-emulated-nccl-";
constexpr size_t BUFFER_BYTES = size_t{4} << 20, LARGE_MESSAGE_BYTES = size_t{16} << 20;
/* A signalling NaN: even adding to it changes its bits. */
constexpr uint32_t IN_FLIGHT = 0x7fa0dead;
constexpr ptrdiff_t ELSEWHERE = PTRDIFF_MAX;

/* What the ranks must agree on. Buckets of one size differ only by where they lie. */
struct Call {
    size_t count;
    ptrdiff_t stride; /* from the last call's output, if that is in the same allocation */
    ncclDataType_t type;
    ncclRedOp_t operation;
};

std::string last_error;

ncclResult_t refuse(ncclResult_t status, std::string why) {
    last_error = std::move(why);
    return status;
}

/* None is ever freed, so that a stale handle cannot pass for a new one. */
std::list<ncclComm> &comms() {
    static std::list<ncclComm> all;
    return all;
}

void require_comm(const char *user, ncclComm_t comm) {
    if (std::none_of(comms().begin(), comms().end(), [&](auto &known) { return &known == comm; }))
        fault("%s: not a communicator", user);
    if (comm->stage == ncclComm::DESTROYED) fault("%s: the communicator was destroyed", user);
}

void require_idle(const char *user, ncclComm_t comm) {
    if (comm->state != ncclSuccess) fault("%s would hang after an error; abort instead", user);
    if (comm->n_ended < comm->n_started) fault("%s: nothing waited for an all-reduce", user);
}

void open_array(const void *array, size_t count) {
    if (!memory_owns(array)) fault("ncclAllReduce: %p is a host pointer", array);
    if (!memory_open(array, count * sizeof(float)))
        fault("ncclAllReduce: %zu elements do not lie within one live allocation", count);
}

void connect(void *&buffer) {
    if (!buffer) buffer = memory_allocate(BUFFER_BYTES);
    if (!buffer) fault("NCCL has no device memory left to connect with");
}

void compare(ncclComm_t comm, const Call &ours, int peer, const Call &theirs) {
    auto require_equal = [&](const char *what, long long our_value, long long their_value) {
        if (our_value != their_value)
            fault("ncclAllReduce %zu: mismatch of %s: %lld on rank %d, %lld on rank %d",
                  comm->n_ended + 1, what, our_value, comm->mesh.rank, their_value, peer);
    };
    require_equal("count", static_cast<long long>(ours.count),
                  static_cast<long long>(theirs.count));
    require_equal("type", ours.type, theirs.type);
    require_equal("operation", ours.operation, theirs.operation);
    require_equal("order (bytes from the last buffer)", ours.stride, theirs.stride);
}

/* Every rank adds in the order of the ranks, and so gets the same bits. */
bool add_ranks(ncclComm_t comm, const Call &call, std::vector<float> &values) {
    std::vector<float> sums(call.count, -0.0f), theirs(call.count);
    for (int peer = 0; peer < comm->mesh.n_ranks; peer++) {
        Call their_call = call;
        bool own = peer == comm->mesh.rank;
        bool there = own || mesh_trade(comm->mesh, peer, &their_call, &call, sizeof call);
        compare(comm, call, peer, their_call);
        there = there && (own || mesh_trade(comm->mesh, peer, theirs.data(), values.data(),
                                            call.count * sizeof(float)));
        if (!there) {
            comm->state = refuse(ncclRemoteError, "rank " + std::to_string(peer) + " has gone");
            return false;
        }
        const std::vector<float> &terms = own ? values : theirs;
        for (size_t i = 0; i < call.count; i++) sums[i] += terms[i];
    }
    values.swap(sums);
    return true;
}

bool complete(ncclComm_t comm, const Call &call, std::vector<float> &values, uint32_t *output) {
    if (comm->stage == ncclComm::DESTROYED) return true;
    if (comm->state != ncclSuccess || !add_ranks(comm, call, values)) return false;
    if (call.type != ncclFloat32 || call.operation != ncclSum)
        fault("ncclAllReduce: the stand-in only sums fp32");
    open_array(output, call.count);
    if (!std::all_of(output, output + call.count, [](uint32_t bits) { return bits == IN_FLIGHT; }))
        fault("ncclAllReduce: its buffer was written before anything waited for it");
    std::copy(values.begin(), values.end(), reinterpret_cast<float *>(output));
    memory_close("ncclAllReduce");
    comm->n_ended++;
    return true;
}

/* With TWINROLL_EMULATOR_NCCL_LOG=PREFIX, PREFIX.RANK gets a line for each all-reduce: its count,
 * and the kernels run so far. */
FILE *open_log(int rank) {
    const char *prefix = getenv("TWINROLL_EMULATOR_NCCL_LOG");
    if (!prefix) return nullptr;
    std::string path = prefix + ("." + std::to_string(rank));
    FILE *log = fopen(path.c_str(), "we");
    if (!log) fault("cannot write %s", path.c_str());
    setlinebuf(log);
    return log;
}

void release(ncclComm_t comm) {
    mesh_leave(comm->mesh);
    for (void *buffer : comm->buffers) memory_free(buffer);
    if (comm->log) fclose(comm->log);
    comm->stage = ncclComm::DESTROYED;
}

} // namespace

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
 */

ncclResult_t ncclGetVersion(int *version) {
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t status) {
    return status == ncclRemoteError    ? "remote process exited or there was a network error"
           : status == ncclInvalidUsage ? "invalid usage"
                                        : "invalid argument";
}

const char *ncclGetLastError(ncclComm_t) { return last_error.c_str(); }

/* Like a real id it is not a string: it starts with a zero byte, and its last byte matters. */
ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    std::random_device random;
    *id = {};
    snprintf(id->internal + 1, sizeof id->internal - 1, "%s%08x%08x", ID_PREFIX, random(),
             random());
    id->internal[sizeof id->internal - 1] = 1;
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *out, int n_ranks, ncclUniqueId id, int rank) {
    *out = nullptr;
    if (rank < 0 || rank >= n_ranks)
        return refuse(ncclInvalidArgument, "Invalid rank requested: " + std::to_string(rank) + "/" +
                                               std::to_string(n_ranks));
    if (memcmp(id.internal + 1, ID_PREFIX, strlen(ID_PREFIX)) != 0 ||
        id.internal[sizeof id.internal - 1] != 1)
        return refuse(ncclInvalidArgument, "the id is not one that ncclGetUniqueId made");
    id.internal[sizeof id.internal - 1] = 0;

    ncclComm_t comm = &comms().emplace_back();
    std::string problem = mesh_join(comm->mesh, id.internal + 1, rank, n_ranks, runtime_gpu_uuid());
    if (!problem.empty()) {
        release(comm);
        return refuse(ncclInvalidUsage, problem);
    }
    const char *lazily = getenv("NCCL_RUNTIME_CONNECT");
    if (lazily && strcmp(lazily, "0") == 0)
        for (void *&buffer : comm->buffers) connect(buffer);
    comm->log = open_log(rank);
    *out = comm;
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *input, void *output, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
    require_comm(__func__, comm);
    if (comm->stage == ncclComm::FINALIZED) fault("%s: the communicator was finalized", __func__);
    if (type != ncclFloat32 && type != ncclInt32)
        return refuse(ncclInvalidArgument, "the stand-in has no such type");
    if (!stream_follows_others(__func__, stream))
        fault("%s: its stream has not waited for an event after the device's last work", __func__);
    connect(comm->buffers[count * sizeof(float) >= LARGE_MESSAGE_BYTES]);

    open_array(input, count);
    open_array(output, count);
    const auto *floats = static_cast<const float *>(input);
    std::vector<float> values(floats, floats + count);
    auto *words = static_cast<uint32_t *>(output);
    std::fill_n(words, count, IN_FLIGHT);
    memory_close(__func__);

    const char *place = static_cast<char *>(output);
    const char *last = std::exchange(comm->last_output, place);
    Call call = {count, memory_together(last, place) ? place - last : ELSEWHERE, type, operation};
    comm->n_started++;
    stream_defer(__func__, stream, [=, values = std::move(values)]() mutable {
        return complete(comm, call, values, words);
    });
    if (comm->log) fprintf(comm->log, "%zu %zu\n", count, counts.n_kernels);
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
    require_comm(__func__, comm);
    *state = comm->state;
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    require_comm(__func__, comm);
    require_idle(__func__, comm);
    if (comm->stage == ncclComm::FINALIZED) return ncclInvalidArgument;
    comm->stage = ncclComm::FINALIZED;
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    require_comm(__func__, comm);
    require_idle(__func__, comm);
    release(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    require_comm(__func__, comm);
    release(comm);
    return ncclSuccess;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
