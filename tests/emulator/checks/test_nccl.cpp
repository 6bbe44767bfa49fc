/* The stand-in for NCCL catches each mistake that it is meant to, and the back end reports NCCL's
 * failures with their cause. Ranks are processes; this one opens no device. */
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <nccl.h>
#include <sstream>
#include <sys/prctl.h>

#include "kernels/cuda/context.cuh"
#include "kernels/cuda/intrinsics.cuh"
#include "kernels/reducer.h"
#include "tests/emulator/checks/faults.h"

constexpr size_t N = 8;

/* These are each rank's own. */
static ncclUniqueId id;
static int rank;
static char why[DEVICE_MESSAGE_BYTES];
static Device *device;
static float *values; /* [4 N] */
static Reducer *reducer;
static ncclComm_t comm;
static cudaStream_t side;
static cudaEvent_t event;

using Body = std::function<void()>;

/* cmocka's assertions do not work in a child. */
static void require(bool ok, const char *failure) {
    if (ok) return;
    fprintf(stderr, "%s\n", failure);
    _exit(1);
}

/* Stops at the first rank that exits with a failure. One that kills itself is none. */
static void run_ranks(int n_ranks, const Body &body) {
    require(nccl_make_id(id.internal, why), why);
    for (rank = 0; rank < n_ranks; rank++)
        if (fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            body();
            _exit(0);
        }
    for (int status = 0; wait(&status) > 0;)
        require(status == 0 || status == SIGKILL, "a rank failed");
}

static void expect_failure(const char *message, int n_ranks, const Body &body) {
    expect_fault(message, [&] { run_ranks(n_ranks, body); });
}

static void expect_success(int n_ranks, const Body &body) {
    expect_fault("all ranks ended", [&] {
        run_ranks(n_ranks, body);
        require(false, "all ranks ended");
    });
}

__global__ static void add_kernel(float *to, float term) { to[threadIdx.x] += term; }

static cudaStream_t compute() { return cuda_of(device)->stream; }
static void add(float *to, float term) { LAUNCH(add_kernel, 1, N, 0, compute(), to, term); }

static float first_of(const float *array) {
    float host = 0.0f;
    device->download(device, &host, array, sizeof host);
    return host;
}

static void open_gpu(int index) {
    device = cuda_device_open(index, why);
    require(device, why);
    values = static_cast<float *>(device->alloc(device, 4 * N * sizeof(float)));
    device->zero(device, values, 4 * N * sizeof(float));
}

static void open_reducer(int gpu, int as_rank, int n_ranks) {
    open_gpu(gpu);
    reducer = nccl_reducer_open(device, id.internal, as_rank, n_ranks, why);
    require(reducer, why);
}

static void finish() {
    const char *failure = reducer->finish(reducer);
    require(!failure, failure);
}

/* For mistakes that a Reducer gives no way to make. */
static void open_comm(int n_ranks) {
    open_gpu(rank);
    require(ncclCommInitRank(&comm, n_ranks, id, rank) == ncclSuccess, "ncclCommInitRank");
    cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    device->sync(device);
}

static void all_reduce(ncclDataType_t type = ncclFloat32, ncclRedOp_t operation = ncclSum) {
    ncclAllReduce(values, values, N, type, operation, comm, side);
}

static void test_ranks_must_make_the_same_calls(void **) {
    expect_failure("mismatch of count", 3, [] {
        open_reducer(rank, rank, 3);
        reducer->all_reduce(reducer, values, rank == 2 ? N - 1 : N);
        finish();
    });
    expect_failure("mismatch of order", 2, [] {
        open_reducer(rank, rank, 2);
        reducer->all_reduce(reducer, values + rank * N, N);
        reducer->all_reduce(reducer, values + (1 - rank) * N, N);
        finish();
    });
    expect_failure("mismatch of type", 2, [] {
        open_comm(2);
        all_reduce(rank ? ncclInt32 : ncclFloat32);
        cudaStreamSynchronize(side);
    });
    expect_failure("mismatch of operation", 2, [] {
        open_comm(2);
        all_reduce(ncclFloat32, rank ? ncclMax : ncclSum);
        cudaStreamSynchronize(side);
    });
}

static void test_opening_names_what_is_wrong(void **) {
    expect_failure("mismatch in the number of ranks", 2,
                   [] { open_reducer(rank, rank, 2 + rank); });
    expect_failure("rank 0 has already joined", 2, [] { open_reducer(rank, 0, 2); });
    expect_failure("ncclCommInitRank: invalid usage: Duplicate GPU", 2,
                   [] { open_reducer(0, rank, 2); });
    expect_failure("Invalid rank requested: 2/2", 1, [] { open_reducer(0, 2, 2); });
    expect_failure("not one that ncclGetUniqueId made", 1, [] {
        id.internal[NCCL_ID_BYTES - 1] = 0;
        open_reducer(0, 0, 1);
    });
    expect_failure("cannot load NCCL", 1, [] {
        emulator::machine.has_nccl = false;
        require(!nccl_make_id(id.internal, why), "an id without NCCL");
        open_reducer(0, 0, 1);
    });
}

static void test_buffers_are_device_memory(void **) {
    expect_failure("host pointer", 1, [] {
        float host[N] = {};
        open_reducer(0, 0, 1);
        reducer->all_reduce(reducer, host, N);
    });
    expect_failure("within one live allocation", 1, [] {
        open_reducer(0, 0, 1);
        reducer->all_reduce(reducer, values + 1, 4 * N);
    });
}

static void test_a_sum_must_wait_for_the_last_write(void **) {
    auto sum_after = [](const Body &ordering) {
        return [=] {
            open_comm(1);
            ordering();
            all_reduce();
        };
    };
    auto write = [] { add(values, 1); };
    auto record = [] { cudaEventRecord(event, compute()); };
    auto await = [] { cudaStreamWaitEvent(side, event, 0); };
    expect_success(1, sum_after([=] { write(), record(), await(); }));
    expect_failure("has not waited", 1, sum_after([=] { write(), record(); }));
    expect_failure("has not waited", 1, sum_after([=] { record(), write(), await(); }));
    expect_failure("has not waited", 1, sum_after([=] { write(), await(), record(); }));
}

static void test_a_buffer_is_out_of_reach_until_finish(void **) {
    expect_success(2, [] {
        open_reducer(rank, rank, 2);
        add(values, rank ? 2 : 1);
        reducer->all_reduce(reducer, values, N);
        add(values + N, 5);
        require(isnan(first_of(values)), "the buffer could be read");
        finish();
        require(first_of(values) == 3 && first_of(values + N) == 5, "wrong values");
    });
    for (const Body &write : {Body([] { add(values, 0); }),
                              Body([] { device->zero(device, values + N - 1, sizeof(float)); })})
        expect_failure("written before anything waited", 1, [&] {
            open_reducer(0, 0, 1);
            reducer->all_reduce(reducer, values, N);
            write();
            finish();
        });
}

static void test_a_communicator_ends_once_and_idle(void **) {
    auto expect_refusal = [](const char *message, const Body &calls) {
        expect_failure(message, 1, [&] { open_comm(1), calls(); });
    };
    expect_refusal("was destroyed", [] { ncclCommDestroy(comm), all_reduce(); });
    expect_refusal("was destroyed", [] { ncclCommAbort(comm), ncclCommDestroy(comm); });
    expect_refusal("was finalized", [] { ncclCommFinalize(comm), all_reduce(); });
    expect_refusal("nothing waited", [] { all_reduce(), ncclCommFinalize(comm); });
    expect_success(1, [] {
        open_reducer(0, 0, 1);
        reducer->all_reduce(reducer, values, N);
        reducer->close(reducer);
    });
}

static void test_a_lost_rank_is_reported_not_waited_for(void **) {
    expect_failure("network error: rank 1 has gone", 2, [] {
        open_reducer(rank, rank, 2);
        if (rank == 1) raise(SIGKILL);
        reducer->all_reduce(reducer, values, N);
        require(reducer->finish(reducer), "no failure");
        reducer->all_reduce(reducer, values, N);
        const char *failure = reducer->finish(reducer);
        reducer->close(reducer);
        require(!failure, failure);
    });
    expect_failure("would wait for ever", 2, [] {
        open_comm(2);
        if (rank == 1) raise(SIGKILL);
        all_reduce();
        cudaStreamSynchronize(side);
    });
}

/* Even for a user who asks NCCL to connect lazily. */
static void test_opening_takes_all_the_memory(void **) {
    expect_success(1, [] {
        constexpr size_t BUCKET_BYTES = size_t{25} << 20;
        setenv("NCCL_RUNTIME_CONNECT", "1", 1);
        open_gpu(0);
        auto *bucket = static_cast<float *>(device->alloc(device, BUCKET_BYTES));
        size_t before = device->available_bytes(device);
        reducer = nccl_reducer_open(device, id.internal, 0, 1, why);
        require(reducer, why);
        size_t opened = device->available_bytes(device);
        reducer->all_reduce(reducer, bucket, 1);
        reducer->all_reduce(reducer, bucket + 1, BUCKET_BYTES / sizeof(float) - 1);
        finish();
        require(opened < before && device->available_bytes(device) == opened, "a sum allocated");
        reducer->close(reducer);
        require(device->available_bytes(device) == before, "closing leaked");
    });
}

static void test_gpus_keep_their_uuids_however_they_are_listed(void **) {
    expect_success(1, [] {
        auto uuid = [](int index) { return open_gpu(index), std::string(device->uuid); };
        std::string first = uuid(0), last = uuid(2);
        require(cuda_device_count() == 3 && first != last, "three GPUs");
        require(last == "e0e0e0e0e0e0e0e0e0e0e0e0e0e0e002", last.c_str());
        setenv("CUDA_VISIBLE_DEVICES", "2,0,7,1", 1);
        require(cuda_device_count() == 2 && uuid(0) == last && uuid(1) == first, "a list");
        setenv("CUDA_VISIBLE_DEVICES", "", 1);
        require(cuda_device_count() == 0, "an empty list");
    });
}

static void test_the_log_shows_launches_between_sums(void **) {
    expect_success(2, [] {
        char prefix[] = "/tmp/twinroll-nccl-XXXXXX";
        require(close(mkstemp(prefix)) == 0, "mkstemp");
        setenv("TWINROLL_EMULATOR_NCCL_LOG", prefix, 1);
        open_reducer(rank, rank, 2);
        std::string path = prefix + ("." + std::to_string(rank));
        std::ifstream log(path);
        unlink(prefix), unlink(path.c_str());
        log.seekg(0, std::ios::end);
        add(values, 1), add(values, 1);
        reducer->all_reduce(reducer, values, N);
        add(values + N, 1);
        reducer->all_reduce(reducer, values + N, 3);
        finish();
        std::ostringstream lines;
        lines << log.rdbuf();
        require(lines.str() == "8 2 ncclAllReduce\n3 3 ncclAllReduce\n", lines.str().c_str());
    });
}

int main() {
    setenv("TWINROLL_EMULATOR_GPUS", "3", 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    const CMUnitTest tests[] = {
        cmocka_unit_test(test_ranks_must_make_the_same_calls),
        cmocka_unit_test(test_opening_names_what_is_wrong),
        cmocka_unit_test(test_buffers_are_device_memory),
        cmocka_unit_test(test_a_sum_must_wait_for_the_last_write),
        cmocka_unit_test(test_a_buffer_is_out_of_reach_until_finish),
        cmocka_unit_test(test_a_communicator_ends_once_and_idle),
        cmocka_unit_test(test_a_lost_rank_is_reported_not_waited_for),
        cmocka_unit_test(test_opening_takes_all_the_memory),
        cmocka_unit_test(test_gpus_keep_their_uuids_however_they_are_listed),
        cmocka_unit_test(test_the_log_shows_launches_between_sums),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
