/* The stand-ins for the runtime and cuBLAS refuse what the real ones would, and the back end
 * reports each such failure with its cause. */
#include <csignal>
#include <cublas_v2.h>
#include <vector>

#include "kernels/cuda/context.cuh"
#include "kernels/cuda/intrinsics.cuh"
#include "tests/emulator/checks/faults.h"
#include "tests/emulator/device_memory.h"

static Device *device;

static int open_device(void **) {
    char why[DEVICE_MESSAGE_BYTES];
    device = cuda_device_open(0, why);
    return device ? 0 : 1;
}

static int close_device(void **) {
    device->close(device);
    emulator::machine = {};
    return 0;
}

static cudaStream_t stream() { return cuda_of(device)->stream; }
static char *allocate(size_t n_bytes) {
    return static_cast<char *>(device->alloc(device, n_bytes));
}

static void assert_mentions(const char *message, const char *words) {
    if (!message || !strstr(message, words))
        fail_msg("expected \"%s\", got \"%s\"", words, message ? message : "no failure");
}

struct ByteCopy {
    char *to;
    const char *from;
};

__global__ static void copy_byte(ByteCopy copy) { *copy.to = *copy.from; }

__global__ static void clear_byte(char *byte) { *byte = 0; }

static void test_kernels_stay_within_live_allocations(void **) {
    char *bytes = allocate(100), *freed = allocate(100), host = 0;
    device->release(device, freed);
    LAUNCH(clear_byte, 1, 1, 0, stream(), bytes + 99);
    expect_fault("wrote outside", [&] { LAUNCH(clear_byte, 1, 1, 0, stream(), bytes + 100); });
    expect_fault("wrote outside", [&] { LAUNCH(clear_byte, 1, 1, 0, stream(), bytes - 1); });
    expect_fault("invalid access", [&] { LAUNCH(clear_byte, 1, 1, 0, stream(), freed); });
    expect_fault("invalid access", [&] {
        LAUNCH(copy_byte, 1, 1, 0, stream(), (ByteCopy{bytes, bytes + 256}));
    });
    expect_fault("host address", [&] { LAUNCH(clear_byte, 1, 1, 0, stream(), &host); });
    expect_fault("host address", [&] {
        LAUNCH(copy_byte, 1, 1, 0, stream(), (ByteCopy{bytes, &host}));
    });
    expect_fault("not on a stream", [&] { LAUNCH(clear_byte, 1, 1, 0, nullptr, bytes); });
    device->release(device, bytes);
}

/* Each int is followed by padding, where the upper half of an address could be. */
struct PaddedArray {
    struct {
        char *bytes;
        int n;
    } items[8];
    int n_items;
};

static void test_an_argument_is_checked_without_its_padding(void **) {
#if !__has_builtin(__builtin_clear_padding)
    skip();
#endif
    char host = 0, *address = &host;
    PaddedArray argument = {};
    memcpy(reinterpret_cast<char *>(&argument) + offsetof(PaddedArray, n_items),
           static_cast<void *>(&address), sizeof address);
    emulator::runtime_check_argument("kernel", argument);
    argument.items[0].bytes = address;
    expect_fault("host address", [&] { emulator::runtime_check_argument("kernel", argument); });
}

static void test_the_host_cannot_touch_device_memory(void **) {
    char *bytes = allocate(16);
    LAUNCH(clear_byte, 1, 1, 0, stream(), bytes);
    expect_fault("host fault", [&] {
        signal(SIGSEGV, [](int) { emulator::fault("host fault"); });
        *static_cast<volatile char *>(bytes) = 1;
    });
    device->release(device, bytes);
}

static void test_fresh_memory_is_nan_and_copies_arrive_only_at_a_wait(void **) {
    char *bytes = allocate(sizeof(float));
    float host = 0.0f;
    assert_int_equal(cudaMemcpyAsync(&host, bytes, sizeof host, cudaMemcpyDeviceToHost, stream()),
                     cudaSuccess);
    assert_true(host == 0.0f);
    assert_null(device->sync(device));
    assert_true(isnan(host));
    device->release(device, bytes);
}

static void test_wrong_copies_are_refused(void **) {
    char *bytes = allocate(16), host[17] = {};
    expect_fault("direction", [&] { device->download(device, bytes, host, 16); });
    expect_fault("pinned memory changed", [&] {
        auto *staged = static_cast<char *>(cuda_stage(cuda_of(device), 16));
        memset(staged, 0, 16);
        cuda_send(cuda_of(device), bytes, staged, 16);
        staged[0] = 1;
        device->sync(device);
    });
    device->upload(device, bytes, host, 17);
    device->zero(device, bytes, 17);
    assert_mentions(device->sync(device), "copying to the GPU: invalid argument");
    assert_int_equal(cudaGetLastError(), cudaErrorInvalidValue);
    device->release(device, bytes);
}

static void test_uploads_outlast_the_staging_buffer(void **) {
    std::vector<uint32_t> sent(2 * CUDA_STAGING_BYTES / sizeof(uint32_t) + 1000),
        received(sent.size());
    for (size_t i = 0; i < sent.size(); i++) sent[i] = i;
    size_t n_bytes = sent.size() * sizeof(uint32_t);
    char *bytes = allocate(n_bytes);
    device->upload(device, bytes, sent.data(), 4);
    device->upload(device, bytes + 4, sent.data() + 1, n_bytes - 4);
    device->download(device, received.data(), bytes, n_bytes);
    assert_true(sent == received);
    device->release(device, bytes);
}

static void test_cublas_checks_its_operands(void **) {
    constexpr int SIDE = 8;
    constexpr size_t N_BYTES = sizeof(bf16) * SIDE * SIDE;
    char *a = allocate(N_BYTES), *c = allocate(N_BYTES), *workspace = allocate(256);
    alignas(16) char host[N_BYTES];
    cublasHandle_t handle = nullptr;
    auto multiply = [&](const char *left, int leading, char *out) {
        float one = 1.0f, zero = 0.0f;
        return cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, SIDE, SIDE, SIDE, &one, left,
                            CUDA_R_16BF, leading, a, CUDA_R_16BF, SIDE, &zero, out, CUDA_R_16BF,
                            SIDE, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    };
    cublasCreate(&handle);
    expect_fault("not on a stream", [&] { multiply(a, SIDE, c); });
    cublasSetStream(handle, stream());
    expect_fault("no workspace", [&] { multiply(a, SIDE, c); });
    cublasSetWorkspace(handle, workspace, 256);

    assert_int_equal(multiply(a, SIDE, c), CUBLAS_STATUS_SUCCESS);
    assert_int_equal(multiply(a, SIDE - 1, c), CUBLAS_STATUS_INVALID_VALUE);
    expect_fault("not aligned", [&] { multiply(a + 2, SIDE, c); });
    expect_fault("not aligned", [&] { multiply(a, SIDE + 1, c); });
    expect_fault("within one device allocation", [&] { multiply(a, 2 * SIDE, c); });
    expect_fault("within one device allocation", [&] { multiply(host, SIDE, c); });
    expect_fault("overlaps", [&] { multiply(a, SIDE, a); });
    cublasDestroy(handle);
    for (char *memory : {a, c, workspace}) device->release(device, memory);
}

static void test_no_room_is_not_a_failure_but_no_workspace_is(void **) {
    assert_null(device->alloc(device, emulator::device_bytes()));
    auto *values = reinterpret_cast<float *>(allocate(64));
    device->gelu_forward(device, reinterpret_cast<Act *>(values), 1, 8);
    assert_null(device->sync(device));
    device->grad_norm(device, values, values + 4, 8);
    assert_mentions(device->sync(device), "larger than any reserved workload");
    device->release(device, values);
}

static void test_opening_names_what_is_missing(void **) {
    size_t n_bytes = device->available_bytes(device);
    auto assert_refused = [](emulator::Machine machine, int index, const char *words) {
        char why[DEVICE_MESSAGE_BYTES] = "";
        emulator::machine = machine;
        assert_null(cuda_device_open(index, why));
        assert_mentions(why, words);
    };
    assert_refused({false, true, 8}, 0, "driver is missing");
    assert_refused({true, false, 8}, 0, "cannot load cuBLAS");
    assert_refused({true, true, 7}, 0, "compute capability 8.0");
    assert_refused({}, 1, "GPU 1 was asked for");
    assert_int_equal(device->available_bytes(device), n_bytes);
}

/* The sizes are those of sm_80, sm_86 and sm_90. */
static void test_tiles_are_small_where_two_wide_ones_do_not_fit(void **) {
    for (size_t n_kib : {164, 100, 228}) {
        char why[DEVICE_MESSAGE_BYTES] = "";
        emulator::machine.multiprocessor_shared_bytes = n_kib << 10;
        Device *other = cuda_device_open(0, why);
        assert_non_null(other);
        assert_int_equal(other->caps.small_tiles, n_kib == 100);
        other->close(other);
    }
}

#define DEVICE_TEST(test) cmocka_unit_test_setup_teardown(test, open_device, close_device)

int main() {
    const CMUnitTest tests[] = {
        DEVICE_TEST(test_kernels_stay_within_live_allocations),
        DEVICE_TEST(test_an_argument_is_checked_without_its_padding),
        DEVICE_TEST(test_the_host_cannot_touch_device_memory),
        DEVICE_TEST(test_fresh_memory_is_nan_and_copies_arrive_only_at_a_wait),
        DEVICE_TEST(test_wrong_copies_are_refused),
        DEVICE_TEST(test_uploads_outlast_the_staging_buffer),
        DEVICE_TEST(test_cublas_checks_its_operands),
        DEVICE_TEST(test_no_room_is_not_a_failure_but_no_workspace_is),
        DEVICE_TEST(test_opening_names_what_is_missing),
        DEVICE_TEST(test_tiles_are_small_where_two_wide_ones_do_not_fit),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
