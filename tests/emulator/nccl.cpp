/* nccl.cpp: stand-ins for the NCCL calls that the back end makes, across processes. They return
 * NCCL's error where it has one, and fault where it would hang or give wrong sums.
 *
 * A collective takes its input at once and leaves NaN in its output. The ranks trade and add only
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

enum Collective { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER };
constexpr const char *NAMES[] = {"ncclAllReduce", "ncclReduceScatter", "ncclAllGather"};

/* What the ranks must agree on. Buckets of one size differ only by where they lie. */
struct Call {
    size_t count;
    ptrdiff_t stride; /* from the last call's output, if that is in the same allocation */
    Collective collective;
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

void open_array(const char *user, const void *array, size_t count) {
    if (!memory_owns(array)) fault("%s: %p is a host pointer", user, array);
    if (!memory_open(array, count * sizeof(float)))
        fault("%s: %zu elements do not lie within one live allocation", user, count);
}

void connect(void *&buffer) {
    if (!buffer) buffer = memory_allocate(BUFFER_BYTES);
    if (!buffer) fault("NCCL has no device memory left to connect with");
}

void compare(ncclComm_t comm, const Call &ours, int peer, const Call &theirs) {
    auto require_equal = [&](const char *what, long long our_value, long long their_value) {
        if (our_value != their_value)
            fault("%s %zu: mismatch of %s: %lld on rank %d, %lld on rank %d",
                  NAMES[ours.collective], comm->n_ended + 1, what, our_value, comm->mesh.rank,
                  their_value, peer);
    };
    require_equal("collective", ours.collective, theirs.collective);
    require_equal("count", static_cast<long long>(ours.count),
                  static_cast<long long>(theirs.count));
    require_equal("type", ours.type, theirs.type);
    require_equal("operation", ours.operation, theirs.operation);
    require_equal("order (bytes from the last buffer)", ours.stride, theirs.stride);
}

size_t count_outputs(ncclComm_t comm, const Call &call) {
    return call.collective == ALL_GATHER ? call.count * comm->mesh.n_ranks : call.count;
}

/* Turns this rank's input into its output. Every rank adds in the order of the ranks, and so gets
 * the same bits. */
bool combine_ranks(ncclComm_t comm, const Call &call, std::vector<float> &values) {
    std::vector<float> result(count_outputs(comm, call), -0.0f), theirs(values.size());
    for (int peer = 0; peer < comm->mesh.n_ranks; peer++) {
        Call their_call = call;
        bool own = peer == comm->mesh.rank;
        bool there = own || mesh_trade(comm->mesh, peer, &their_call, &call, sizeof call);
        compare(comm, call, peer, their_call);
        there = there && (own || mesh_trade(comm->mesh, peer, theirs.data(), values.data(),
                                            values.size() * sizeof(float)));
        if (!there) {
            comm->state = refuse(ncclRemoteError, "rank " + std::to_string(peer) + " has gone");
            return false;
        }
        const std::vector<float> &terms = own ? values : theirs;
        size_t from = call.collective == REDUCE_SCATTER ? comm->mesh.rank * call.count : 0;
        size_t to = call.collective == ALL_GATHER ? peer * call.count : 0;
        for (size_t i = 0; i < call.count; i++) result[to + i] += terms[from + i];
    }
    values.swap(result);
    return true;
}

bool complete(ncclComm_t comm, const Call &call, std::vector<float> &values, uint32_t *output) {
    const char *user = NAMES[call.collective];
    if (comm->stage == ncclComm::DESTROYED) return true;
    if (comm->state != ncclSuccess || !combine_ranks(comm, call, values)) return false;
    if (call.type != ncclFloat32 || call.operation != ncclSum)
        fault("%s: the stand-in only sums fp32", user);
    open_array(user, output, values.size());
    if (!std::all_of(output, output + values.size(),
                     [](uint32_t bits) { return bits == IN_FLIGHT; }))
        fault("%s: its buffer was written before anything waited for it", user);
    std::copy(values.begin(), values.end(), reinterpret_cast<float *>(output));
    memory_close(user);
    comm->n_ended++;
    return true;
}

/* A reduce-scatter in place also spoils the rest of its input, which NCCL does not promise to keep.
 */
ncclResult_t start(const void *input, void *output, Call call, ncclComm_t comm,
                   cudaStream_t stream) {
    const char *user = NAMES[call.collective];
    require_comm(user, comm);
    if (comm->stage == ncclComm::FINALIZED) fault("%s: the communicator was finalized", user);
    if (call.type != ncclFloat32 && call.type != ncclInt32)
        return refuse(ncclInvalidArgument, "the stand-in has no such type");
    if (!stream_follows_others(user, stream))
        fault("%s: its stream has not waited for an event after the device's last work", user);
    connect(comm->buffers[call.count * sizeof(float) >= LARGE_MESSAGE_BYTES]);

    if (only_counts) return ncclSuccess;
    bool scatters = call.collective == REDUCE_SCATTER;
    size_t n_inputs = scatters ? call.count * comm->mesh.n_ranks : call.count;
    size_t n_outputs = count_outputs(comm, call), own_row = comm->mesh.rank * call.count;
    open_array(user, input, n_inputs);
    open_array(user, output, n_outputs);
    auto *inputs = static_cast<uint32_t *>(const_cast<void *>(input));
    auto *words = static_cast<uint32_t *>(output);
    bool is_in_place =
        inputs + (scatters ? own_row : 0) == words + (call.collective == ALL_GATHER ? own_row : 0);
    if (!is_in_place && inputs < words + n_outputs && words < inputs + n_inputs)
        fault("%s: its buffers overlap, and not as in place", user);
    const auto *floats = static_cast<const float *>(input);
    std::vector<float> values(floats, floats + n_inputs);
    std::fill_n(words, n_outputs, IN_FLIGHT);
    if (is_in_place) std::fill_n(inputs, n_inputs, IN_FLIGHT);
    memory_close(user);

    const char *place = static_cast<const char *>(scatters ? input : output);
    const char *last = std::exchange(comm->last_output, place);
    call.stride = memory_together(last, place) ? place - last : ELSEWHERE;
    comm->n_started++;
    stream_defer(user, stream, [=, values = std::move(values)]() mutable {
        return complete(comm, call, values, words);
    });
    if (comm->log) fprintf(comm->log, "%zu %zu %s\n", call.count, counts.n_kernels, user);
    return ncclSuccess;
}

/* With TWINROLL_EMULATOR_NCCL_LOG=PREFIX, PREFIX.RANK gets a line for each collective: its count,
 * the kernels run so far, and its name. */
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
    return start(input, output, {count, 0, ALL_REDUCE, type, operation}, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *input, void *output, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
    return start(input, output, {count, 0, REDUCE_SCATTER, type, operation}, comm, stream);
}

ncclResult_t ncclAllGather(const void *input, void *output, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
    return start(input, output, {count, 0, ALL_GATHER, type, ncclSum}, comm, stream);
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
