/* cublas.cpp: stand-ins for the cuBLAS calls that the back end makes. Beyond cuBLAS's own checks,
 * they fault on operands that would be out of bounds, or too loosely aligned for its fast kernels.
 */
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <vector>

#include "tests/emulator/block.h"
#include "tests/emulator/counts.h"
#include "tests/emulator/device_memory.h"
#include "tests/emulator/graphs.h"
#include "tests/emulator/runtime.h"

using namespace emulator;

struct cublasContext {
    cudaStream_t stream;
    bool has_workspace;
};

namespace {

constexpr size_t FAST_ALIGNMENT = 16, WORKSPACE_ALIGNMENT = 256;
constexpr int DOT_LANES = 16;

/* A column-major matrix as it is stored. */
struct Operand {
    const char *name;
    const void *data;
    cudaDataType type;
    int n_rows, n_columns, leading;

    size_t element_bytes() const { return type == CUDA_R_32F ? 4 : 2; }
    size_t index(int row, int column) const { return static_cast<size_t>(column) * leading + row; }
    size_t n_bytes() const { return index(n_rows, n_columns - 1) * element_bytes(); }
    double n_used_bytes() const { return 1.0 * n_rows * n_columns * element_bytes(); }
    uintptr_t address() const { return reinterpret_cast<uintptr_t>(data); }
    bool is_valid() const {
        return n_rows >= 0 && n_columns >= 0 && leading >= std::max(1, n_rows);
    }

    bool overlaps(const Operand &other) const {
        return address() < other.address() + other.n_bytes() &&
               other.address() < address() + n_bytes();
    }

    void open() const {
        if (address() % FAST_ALIGNMENT != 0 || leading * element_bytes() % FAST_ALIGNMENT != 0)
            fault("cublasGemmEx: the columns of %s are not aligned to 16 bytes", name);
        if (!memory_open(data, n_bytes()))
            fault("cublasGemmEx: %s does not lie within one device allocation", name);
    }
};

float widen(uint16_t bf16_bits) {
    uint32_t bits = uint32_t{bf16_bits} << 16;
    float value = 0.0f;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The operand's columns, or its rows, as floats; zeros pad each line to `length`. */
std::vector<float> lines_of(const Operand &operand, bool columns, size_t length) {
    std::vector<float> lines((columns ? operand.n_columns : operand.n_rows) * length);
    const auto *stored = static_cast<const uint16_t *>(operand.data);
    for (int column = 0; column < operand.n_columns; column++)
        for (int row = 0; row < operand.n_rows; row++)
            lines[columns ? column * length + row : row * length + column] =
                widen(stored[operand.index(row, column)]);
    return lines;
}

float dot(const float *a, const float *b, size_t length) {
    float sums[DOT_LANES] = {}, sum = 0.0f;
    for (size_t i = 0; i < length; i += DOT_LANES)
        for (int lane = 0; lane < DOT_LANES; lane++) sums[lane] += a[i + lane] * b[i + lane];
    for (float part : sums) sum += part;
    return sum;
}

/* As in cuBLAS, the old value is not read if beta is 0. */
template <typename T> void blend(T *out, float value, float beta) {
    *out = T(beta == 0.0f ? value : value + beta * static_cast<float>(*out));
}

void multiply(const Operand &c, const Operand &a, bool plain_a, const Operand &b, bool plain_b,
              float scale, float kept) {
    for (const Operand &operand : {a, b, c}) operand.open();
    size_t k = plain_a ? a.n_columns : a.n_rows;
    size_t length = (k + DOT_LANES - 1) / DOT_LANES * DOT_LANES;
    std::vector<float> rows = lines_of(a, !plain_a, length), columns = lines_of(b, plain_b, length);
    void *out = const_cast<void *>(c.data);
    for (int j = 0; j < c.n_columns; j++)
        for (int i = 0; i < c.n_rows; i++) {
            float value = scale * dot(&rows[i * length], &columns[j * length], length);
            if (c.type == CUDA_R_32F)
                blend(static_cast<float *>(out) + c.index(i, j), value, kept);
            else
                blend(static_cast<__nv_bfloat16 *>(out) + c.index(i, j), value, kept);
        }
    memory_close("cublasGemmEx");
}

} // namespace

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
 */

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    *handle = new cublasContext{};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

/* Like the real one, it forgets the workspace. */
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
    *handle = {stream, false};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void *workspace, size_t n_bytes) {
    if (reinterpret_cast<uintptr_t>(workspace) % WORKSPACE_ALIGNMENT != 0)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (!memory_open(workspace, 1) || !memory_open(static_cast<char *>(workspace) + n_bytes - 1, 1))
        fault("cublasSetWorkspace: the workspace is not allocated device memory");
    memory_close(__func__);
    handle->has_workspace = true;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t mode) {
    bool known = (mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) == CUBLAS_DEFAULT_MATH;
    return known ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasGetProperty(libraryPropertyType type, int *value) {
    *value = type == MAJOR_VERSION ? CUBLAS_VER_MAJOR : 0;
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_INVALID_VALUE ? "an unsupported value or parameter was passed"
                                                 : "the requested functionality is not supported";
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *A, cudaDataType Atype, int lda, const void *B,
                            cudaDataType Btype, int ldb, const void *beta, void *C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t) {
    bool plain_a = transa == CUBLAS_OP_N, plain_b = transb == CUBLAS_OP_N;
    Operand a = {"A", A, Atype, plain_a ? m : k, plain_a ? k : m, lda};
    Operand b = {"B", B, Btype, plain_b ? k : n, plain_b ? n : k, ldb};
    Operand c = {"C", C, Ctype, m, n, ldc};
    if (!a.is_valid() || !b.is_valid() || !c.is_valid()) return CUBLAS_STATUS_INVALID_VALUE;
    if (Atype != CUDA_R_16BF || Btype != CUDA_R_16BF || computeType != CUBLAS_COMPUTE_32F ||
        (Ctype != CUDA_R_16BF && Ctype != CUDA_R_32F) || m == 0 || n == 0 || k == 0)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (!handle->stream) runtime_check_stream(__func__, nullptr);
    if (!handle->has_workspace) fault("cublasGemmEx: with no workspace, cuBLAS may allocate");
    if (c.overlaps(a) || c.overlaps(b)) fault("cublasGemmEx: C overlaps an input");
    float scale = *static_cast<const float *>(alpha), kept = *static_cast<const float *>(beta);
    if (on_product)
        on_product(2.0 * m * n * k,
                   a.n_used_bytes() + b.n_used_bytes() + (kept == 0.0f ? 1 : 2) * c.n_used_bytes());
    graph_run_or_record(__func__, handle->stream, Work::KERNEL,
                        [=] { multiply(c, a, plain_a, b, plain_b, scale, kept); });
    return CUBLAS_STATUS_SUCCESS;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
