/* The emulator runs small correct kernels, and stops each kind of wrong one with the cause. */
#include "kernels/cuda/intrinsics.cuh"
#include "tests/emulator/checks/faults.h"

constexpr unsigned ALL = 0xffffffffU;

__global__ static void count_threads(int *counts) {
    unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    atomicAdd(&counts[block * 42 + thread], 1);
}

static void test_each_thread_runs_once(void **) {
    int counts[24 * 42] = {};
    LAUNCH(count_threads, dim3(2, 3, 4), dim3(7, 3, 2), 0, nullptr, counts);
    for (int count : counts) assert_int_equal(count, 1);
}

struct Exchanged {
    int flipped, below, above, first, n_odd;
    unsigned thirds;
};

__global__ static void exchange_lanes(Exchanged *results) {
    int i = static_cast<int>(threadIdx.x);
    if (i >= 40) return;
    Exchanged &result = results[i];
    result.flipped = __shfl_xor_sync(ALL, i, 5);
    result.below = __shfl_up_sync(ALL, i, 2);
    result.above = __shfl_down_sync(ALL, i, 3, 8);
    result.first = __shfl_sync(ALL, i, 0, 4);
    result.thirds = __ballot_sync(ALL, i % 3 == 0);
    result.n_odd = __syncthreads_count(i % 2);
}

static void test_lanes_exchange_values_when_others_have_returned(void **) {
    Exchanged results[40];
    LAUNCH(exchange_lanes, 1, 96, 0, nullptr, results);
    for (int i = 0; i < 40; i++) {
        assert_int_equal(results[i].flipped, i ^ 5);
        assert_int_equal(results[i].below, i % 32 < 2 ? i : i - 2);
        assert_int_equal(results[i].above, i % 8 > 4 ? i : i + 3);
        assert_int_equal(results[i].first, i / 4 * 4);
        assert_int_equal(results[i].thirds, i < 32 ? 0x49249249U : 0x92U);
        assert_int_equal(results[i].n_odd, 20);
    }
}

__global__ static void reuse_buffer(int *n_wrong, bool second_barrier) {
    __shared__ unsigned buffer[64];
    for (unsigned round = 0; round < 2; round++) {
        buffer[threadIdx.x] = round;
        __syncthreads();
        if (buffer[threadIdx.x ^ 32] != round) atomicAdd(n_wrong, 1);
        if (second_barrier) __syncthreads();
    }
}

static void test_a_missing_barrier_always_shows(void **) {
    for (int trial = 0; trial < 40; trial++) {
        int n_wrong = 0;
        bool second_barrier = trial % 2;
        LAUNCH(reuse_buffer, 1, 64, 0, nullptr, &n_wrong, second_barrier);
        assert_int_equal(n_wrong == 0, second_barrier);
    }
}

__global__ static void watch_copies(float *seen, const float *source) {
    DYNAMIC_SHARED(float, shared);
    *seen++ = shared[0];
    shared[0] = shared[4] = 9.0f;
    cp_async_16(shared, source, true);
    cp_async_commit();
    cp_async_16(shared + 4, source, false);
    cp_async_commit();
    *seen++ = shared[0];
    cp_async_wait<1>();
    *seen++ = shared[0];
    *seen++ = shared[4];
    cp_async_wait<0>();
    *seen = shared[4];
}

static void test_shared_memory_is_nan_until_a_copy_lands(void **) {
    alignas(16) float source[4] = {1.0f}, seen[5];
    LAUNCH(watch_copies, 1, 1, 32, nullptr, seen, source);
    assert_true(isnan(seen[0]) && isnan(seen[1]) && isnan(seen[3]));
    assert_true(seen[2] == 1.0f && seen[4] == 0.0f);
}

__global__ static void call(void (*device_function)(char *shared, char *global), char *global) {
    DYNAMIC_SHARED(char, shared);
    device_function(shared, global);
}

struct Mistake {
    const char *message;
    void (*device_function)(char *shared, char *global);
    size_t shared_bytes = 1040;
    dim3 grid = 1, block = 64;
};

static void load_matrix(const char *row) {
    uint32_t fragment[4];
    ldmatrix_x4(fragment, row);
}

static void do_nothing(char *, char *) {}

static void split_at_shuffle(char *, char *) {
    if (threadIdx.x % 2) __shfl_xor_sync(ALL, 1, 1);
    if (threadIdx.x % 2 == 0) __shfl_xor_sync(ALL, 2, 1);
}

static void split_at_barrier(char *, char *) {
    if (threadIdx.x < 32) __syncthreads();
    if (threadIdx.x >= 32) __syncthreads();
}

static void wait_for_each_other(char *, char *) {
    if (threadIdx.x == 0) __syncwarp();
    __syncthreads();
}

static void load_with_half_a_warp(char *shared, char *) {
    if (threadIdx.x < 16) load_matrix(shared);
}

static void copy_vector(char *shared, char *global) {
    *reinterpret_cast<uint4 *>(shared) = *reinterpret_cast<const uint4 *>(global + 8);
}

static const Mistake MISTAKES[] = {
    {"divergence: lane", split_at_shuffle},
    {"divergence: this thread", split_at_barrier},
    {"deadlock", wait_for_each_other},
    {"needs all 32 lanes", load_with_half_a_warp},
    {"misaligned address", copy_vector},
    {"takes no part", [](char *, char *) { __shfl_sync(ALL, 1, 20); }, 0, 1, 16},
    {"bank conflict", [](char *shared, char *) { load_matrix(shared + threadIdx.x % 8 * 128UL); }},
    {"outside the block's shared", [](char *shared, char *) { load_matrix(shared + 1040); }},
    {"outside the block's shared", [](char *, char *global) { load_matrix(global); }},
    {"not aligned", [](char *shared, char *global) { cp_async_16(shared, global + 8, true); }},
    {"in flight", [](char *shared, char *global) { cp_async_16(shared, global, true); }},
#ifdef __SANITIZE_ADDRESS__
    {"use-after-poison", [](char *shared, char *) { shared[1040] = 0; }},
#else
    {"wrote outside", [](char *shared, char *) { shared[1040] = 0; }},
    {"wrote outside", [](char *shared, char *) { shared[-1] = 0; }},
#endif
    {"invalid access", [](char *shared, char *global) { *global = shared[2000]; }},
    {"cudaFuncSetAttribute allows 49152", do_nothing, 49153},
    {"invalid grid", do_nothing, 0, 0},
    {"invalid grid", do_nothing, 0, dim3(1, 65536)},
    {"invalid block", do_nothing, 0, 1, dim3(32, 33)},
};

static void test_each_mistake_is_named(void **) {
    alignas(16) char global[32] = {};
    for (const Mistake &mistake : MISTAKES)
        expect_fault(mistake.message, [&] {
            LAUNCH(call, mistake.grid, mistake.block, mistake.shared_bytes, nullptr,
                   mistake.device_function, global);
        });
}

__global__ static void pass_through_last_byte(int *value, int n_bytes) {
    DYNAMIC_SHARED(char, shared);
    shared[n_bytes - 1] = 7;
    *value = shared[n_bytes - 1] == 7;
}

static void test_opting_in_raises_the_shared_limit(void **) {
    constexpr auto LIMIT = cudaFuncAttributeMaxDynamicSharedMemorySize;
    assert_int_equal(cudaFuncSetAttribute(pass_through_last_byte, LIMIT, 164 << 10),
                     cudaErrorInvalidValue);
    assert_int_equal(cudaFuncSetAttribute(pass_through_last_byte, LIMIT, 163 << 10), cudaSuccess);
    int value = 0;
    LAUNCH(pass_through_last_byte, 1, 1, 163 << 10, nullptr, &value, 163 << 10);
    assert_int_equal(value, 1);
}

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(test_each_thread_runs_once),
        cmocka_unit_test(test_lanes_exchange_values_when_others_have_returned),
        cmocka_unit_test(test_a_missing_barrier_always_shows),
        cmocka_unit_test(test_shared_memory_is_nan_until_a_copy_lands),
        cmocka_unit_test(test_each_mistake_is_named),
        cmocka_unit_test(test_opting_in_raises_the_shared_limit),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
