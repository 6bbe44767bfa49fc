/* Graphs and fetches: the stand-ins are as strict as the runtime, and the back end saves the
 * launches and waits that it should. */
#include <vector>

#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/intrinsics.cuh"
#include "tests/emulator/checks/faults.h"
#include "tests/emulator/counts.h"

using emulator::counts;

static Device *device;
static int *total; /* on the device; it starts at 0 */

static int open_device(void **) {
    char why[DEVICE_MESSAGE_BYTES];
    device = cuda_device_open(0, why);
    if (!device) return 1;
    total = static_cast<int *>(device->alloc(device, sizeof *total));
    device->zero(device, total, sizeof *total);
    counts = {};
    return 0;
}

static int close_device(void **) {
    device->release(device, total);
    bool has_failed = device->sync(device);
    device->close(device);
    emulator::machine = {};
    return has_failed;
}

static cudaStream_t stream() { return cuda_of(device)->stream; }

__global__ static void add_kernel(int *sum, int amount) { *sum += amount; }

static void add(int amount) { LAUNCH(add_kernel, 1, 1, 0, stream(), total, amount); }

static int read_total() {
    int value = -1;
    device->download(device, &value, total, sizeof value);
    return value;
}

static cudaGraphExec_t record(const std::function<void()> &work) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    assert_int_equal(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal),
                     cudaSuccess);
    work();
    assert_int_equal(cudaStreamEndCapture(stream(), &graph), cudaSuccess);
    assert_int_equal(cudaGraphInstantiateWithFlags(&executable, graph, 0), cudaSuccess);
    cudaGraphDestroy(graph);
    return executable;
}

static void replay(uintptr_t name, std::function<void()> work) {
    GraphKey key = {{0, 0, 0, name}};
    device->queue.replay(
        device, &key, [](void *user) { (*static_cast<std::function<void()> *>(user))(); }, &work);
}

static void test_a_capture_runs_nothing_and_keeps_its_arguments(void **) {
    add(100);
    int amount = 1;
    cudaGraphExec_t graph = record([&] {
        device->zero(device, total, sizeof *total);
        for (; amount <= 3; amount++) add(amount);
    });
    assert_int_equal(read_total(), 100);
    assert_true(counts.n_launches == 1 && counts.n_kernels == 1);
    cudaGraphLaunch(graph, stream());
    assert_int_equal(read_total(), 1 + 2 + 3);
    assert_true(counts.n_launches == 2 && counts.n_kernels == 4);
    cudaGraphExecDestroy(graph);
    expect_fault("not a live graph", [&] { cudaGraphLaunch(graph, stream()); });
}

static void test_a_captured_product_reads_its_operands_at_each_launch(void **) {
    constexpr int SIDE = 8;
    std::vector<bf16> ones(size_t{SIDE} * SIDE, bf16(1.0f));
    size_t n_bytes = ones.size() * sizeof(bf16);
    auto *x = static_cast<bf16 *>(device->alloc(device, n_bytes));
    auto *y = static_cast<float *>(device->alloc(device, 2 * n_bytes));
    cudaGraphExec_t graph = record([&] {
        blas_forward_fp32(cuda_of(device), y, x, {x, SIDE, SIDE, SIDE}, SIDE);
    });
    device->upload(device, x, ones.data(), n_bytes);
    cudaGraphLaunch(graph, stream());
    float first = 0.0f;
    device->download(device, &first, y, sizeof first);
    assert_true(first == SIDE);
    device->release(device, x);
    expect_fault("within one device allocation", [&] { cudaGraphLaunch(graph, stream()); });
    device->release(device, y);
    cudaGraphExecDestroy(graph);
}

static void test_calls_that_spoil_a_capture_are_refused(void **) {
    int host = 0;
    cudaGraphExec_t graph = record([] { add(1); });
    Ticket ticket = device->queue.fetch(device, &host, total, sizeof host);
    const std::function<void()> mistakes[] = {
        [] { device->sync(device); },
        [] { cudaStreamQuery(stream()); },
        [] { device->alloc(device, 1); },
        [] { cudaFree(total); },
        [] { device->queue.enter(device, PHASE_DECODE); },
        [] { record([] {}); },
        [] { LAUNCH(add_kernel, 1, 1, 0, nullptr, total, 1); },
        [&] { device->upload(device, total, &host, sizeof host); },
        [&] { device->queue.collect(device, ticket); },
        [&] { cudaGraphLaunch(graph, stream()); },
    };
    for (const auto &mistake : mistakes) expect_fault("being captured", [&] { record(mistake); });
    expect_fault("global mode",
                 [] { cudaStreamBeginCapture(stream(), cudaStreamCaptureModeGlobal); });
    cudaGraphExecDestroy(graph);
}

static void test_a_key_is_replayed_until_memory_is_released(void **) {
    for (int i = 0; i < 3; i++) replay(1, [] { add(1), add(10); });
    assert_true(counts.n_launches == 2 + 1 + 1 && counts.n_kernels == 6 && counts.n_waits == 0);
    replay(2, [] { add(100); });
    replay(1, [] { add(-1); });
    assert_int_equal(read_total(), 144);
    device->release(device, device->alloc(device, 1));
    replay(1, [] { add(-1); });
    assert_int_equal(read_total(), 143);
}

static void test_with_no_room_for_a_graph_the_work_is_still_done(void **) {
    emulator::machine.has_room_for_graphs = false;
    for (int i = 0; i < 2; i++) replay(0, [] { add(1), add(1); });
    assert_int_equal(counts.n_launches, 4);
    assert_int_equal(cudaGetLastError(), cudaSuccess);
    emulator::machine = {};
    for (int i = 0; i < 200; i++) replay(1 + i % 100, [] { add(1); });
    assert_int_equal(read_total(), 204);
}

static void test_a_fetch_arrives_when_it_is_collected(void **) {
    int first = -1, second = -1;
    add(1);
    Ticket earlier = device->queue.fetch(device, &first, total, sizeof first);
    add(1);
    Ticket later = device->queue.fetch(device, &second, total, sizeof second);
    assert_int_equal(counts.n_waits, 0);
    assert_null(device->queue.collect(device, earlier));
    assert_true(first == 1 && second == -1);
    assert_null(device->queue.collect(device, later));
    assert_true(second == 2 && counts.n_waits == 2);
}

static void test_an_event_brings_only_the_copies_before_it(void **) {
    int first = -1, second = -1;
    cudaEvent_t event = nullptr;
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    cudaMemcpyAsync(&first, total, sizeof first, cudaMemcpyDeviceToHost, stream());
    cudaEventRecord(event, stream());
    cudaMemcpyAsync(&second, total, sizeof second, cudaMemcpyDeviceToHost, stream());
    cudaEventSynchronize(event);
    assert_true(first == 0 && second == -1);
    device->sync(device);
    cudaEventDestroy(event);
}

/* The stand-ins would fault if a stage were filled again too soon. */
static void test_uploads_wait_once_for_each_stage_and_a_fetch_may_be_large(void **) {
    constexpr size_t N_BYTES = CUDA_STAGING_BYTES / 8;
    void *memory = device->alloc(device, N_BYTES);
    std::vector<char> sent, received(N_BYTES);
    for (char value = 0; value < 32; value++) {
        sent.assign(N_BYTES, value);
        device->upload(device, memory, sent.data(), N_BYTES);
    }
    assert_int_equal(counts.n_waits, 3);
    Ticket ticket = device->queue.fetch(device, received.data(), memory, N_BYTES);
    assert_null(device->queue.collect(device, ticket));
    assert_true(sent == received);
    device->release(device, memory);
}

#define DEVICE_TEST(test) cmocka_unit_test_setup_teardown(test, open_device, close_device)

int main() {
    const CMUnitTest tests[] = {
        DEVICE_TEST(test_a_capture_runs_nothing_and_keeps_its_arguments),
        DEVICE_TEST(test_a_captured_product_reads_its_operands_at_each_launch),
        DEVICE_TEST(test_calls_that_spoil_a_capture_are_refused),
        DEVICE_TEST(test_a_key_is_replayed_until_memory_is_released),
        DEVICE_TEST(test_with_no_room_for_a_graph_the_work_is_still_done),
        DEVICE_TEST(test_a_fetch_arrives_when_it_is_collected),
        DEVICE_TEST(test_an_event_brings_only_the_copies_before_it),
        DEVICE_TEST(test_uploads_wait_once_for_each_stage_and_a_fetch_may_be_large),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
