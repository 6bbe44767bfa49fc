/* The emulator's mma and ldmatrix against NVIDIA's description of them. The kernels' cases cannot
 * show this, since a layout that both the kernels and the emulator had wrong would pass.
 *
 * The shapes and strides are those that CUTLASS gives for SM80_16x8x16_F32BF16BF16F32_TN,
 * SM75_U32x4_LDSM_N and SM75_U16x8_LDSM_T, in elements. */
#include <csetjmp>
#include <cstdarg>
#include <initializer_list>
extern "C" {
#include <cmocka.h>
}

#include "kernels/cuda/intrinsics.cuh"

struct Digit {
    int size, stride;
};
using Layout = std::initializer_list<Digit>;

/* A layout splits lane + 32 element into digits, lowest first, and sums them by their strides. */
static int place(Layout layout, int element) {
    int index = threadIdx.x + 32 * element, offset = 0;
    for (Digit digit : layout) {
        offset += index % digit.size * digit.stride;
        index /= digit.size;
    }
    return offset;
}

static const Layout MMA_A = {{4, 32}, {8, 1}, {2, 16}, {2, 8}, {2, 128}}; /* m + 16 k */
static const Layout MMA_B = {{4, 16}, {8, 1}, {2, 8}, {2, 64}};           /* n + 8 k */
static const Layout MMA_C = {{4, 32}, {8, 1}, {2, 16}, {2, 8}};           /* m + 16 n */
/* Where lane i points at elements 8 i to 8 i + 7. */
static const Layout LDMATRIX = {{32, 2}, {2, 1}, {4, 64}};
static const Layout LDMATRIX_TRANS = {{4, 16}, {8, 1}, {2, 8}, {4, 64}};

/* Integers that bf16 holds exactly, and whose products fp32 sums exactly. */
static float a_value(int offset) { return static_cast<float>(offset * 37 % 256 - 128); }
static float b_value(int offset) { return static_cast<float>(offset * 53 % 128 - 64); }

static uint32_t operand(float (*value)(int), Layout layout, int i) {
    return __float_as_uint(value(place(layout, 2 * i))) >> 16 |
           __float_as_uint(value(place(layout, 2 * i + 1)));
}

__global__ static void multiply(float *result) {
    uint32_t a[4];
    float c[4];
    for (int i = 0; i < 4; i++) {
        a[i] = operand(a_value, MMA_A, i);
        c[i] = static_cast<float>(place(MMA_C, i));
    }
    mma_16x8x16(c, a, operand(b_value, MMA_B, 0), operand(b_value, MMA_B, 1));
    for (int i = 0; i < 4; i++) result[place(MMA_C, i)] = c[i];
}

static void test_mma_has_the_published_layouts(void **) {
    float result[16 * 8] = {};
    LAUNCH(multiply, 1, 32, 0, nullptr, result);
    for (int m = 0; m < 16; m++)
        for (int n = 0; n < 8; n++) {
            auto expected = static_cast<float>(m + 16 * n);
            for (int k = 0; k < 16; k++) expected += a_value(m + 16 * k) * b_value(n + 8 * k);
            assert_true(result[m + 16 * n] == expected);
        }
}

__global__ static void load_numbered_elements(int *n_right) {
    DYNAMIC_SHARED(uint16_t, shared);
    uint16_t *row = shared + 8 * (threadIdx.x ^ 21); /* rows may lie in any order */
    for (int i = 0; i < 8; i++) row[i] = 8 * threadIdx.x + i;
    __syncwarp();
    uint32_t plain[4], transposed[4];
    ldmatrix_x4(plain, row);
    ldmatrix_x4_trans(transposed, row);
    for (int i = 0; i < 8; i++) {
        n_right[0] += uint16_t(plain[i / 2] >> i % 2 * 16) == place(LDMATRIX, i);
        n_right[1] += uint16_t(transposed[i / 2] >> i % 2 * 16) == place(LDMATRIX_TRANS, i);
    }
}

static void test_ldmatrix_has_the_published_layouts(void **) {
    int n_right[2] = {};
    LAUNCH(load_numbered_elements, 1, 32, 512, nullptr, n_right);
    assert_int_equal(n_right[0], 256);
    assert_int_equal(n_right[1], 256);
}

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(test_mma_has_the_published_layouts),
        cmocka_unit_test(test_ldmatrix_has_the_published_layouts),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
