/* weights.cu: weights as row-major bf16, and the packed working copy of a LoRA. */
#include <algorithm>
#include <cstring>
#include <cuda_fp16.h>

#include "kernels/cuda/linear.cuh"

/* `host` need not be aligned. */
template <typename Stored> static void round_values(bf16 *to, const char *host, size_t n) {
    if constexpr (std::is_same_v<Stored, bf16>) {
        memcpy(static_cast<void *>(to), host, n * sizeof *to);
    } else {
        for (size_t i = 0; i < n; i++) {
            Stored value;
            memcpy(static_cast<void *>(&value), host + i * sizeof value, sizeof value);
            to[i] = __float2bfloat16(static_cast<float>(value));
        }
    }
}

/* Stores `host` [n_rows, n_in], with zeros in any columns for folding. */
template <typename Stored>
static void upload_rows(CudaDevice *cuda, const Matrix *matrix, const void *host, size_t first_row,
                        size_t n_rows) {
    constexpr size_t PIECE = CUDA_STAGING_BYTES / sizeof(bf16);
    size_t width = matrix->n_in, stride = matrix_stride(matrix), n = n_rows * stride;
    bf16 *memory = static_cast<bf16 *>(matrix->data) + first_row * stride;
    for (size_t done = 0; done < n; done += PIECE) {
        size_t count = std::min(n - done, PIECE);
        auto *staged = static_cast<bf16 *>(cuda_stage(cuda, count * sizeof(bf16)));
        for (size_t i = 0, run = 0; i < count; i += run) {
            size_t row = (done + i) / stride, column = (done + i) % stride;
            run = std::min(count - i, (column < width ? width : stride) - column);
            if (column < width)
                round_values<Stored>(
                    staged + i,
                    static_cast<const char *>(host) + (row * width + column) * sizeof(Stored), run);
            else
                memset(static_cast<void *>(staged + i), 0, run * sizeof(bf16));
        }
        cuda_send(cuda, memory + done, staged, count * sizeof(bf16));
    }
}

static void matrix_fill(Device *device, const Matrix *matrix, const void *host, Dtype host_dtype,
                        int first_row, int n_rows) {
    auto *upload = host_dtype == DTYPE_BF16  ? upload_rows<bf16>
                   : host_dtype == DTYPE_F16 ? upload_rows<__half>
                                             : upload_rows<float>;
    upload(cuda_of(device), matrix, host, first_row, n_rows);
}

constexpr int PACK_THREADS = 256;

/* to [n] = from + shift. A thread takes a vector. */
static __global__ void shift_kernel(float *to, const float *from, float shift, size_t n) {
    size_t first = grid_thread() * VECTOR;
    if (first < n) store_floats(to + first, load_floats(from + first) + shift);
}

static void floats_shift(Device *device, float *to, const float *from, float shift, size_t n) {
    unsigned n_blocks = divide_up(n, VECTOR * PACK_THREADS);
    CUDA_RUN(cuda_of(device), shift_kernel, n_blocks, PACK_THREADS, 0, to, from, shift, n);
}

/* Overwrites the weights with `values` [n_out, n_in], rounded. On a RowTiling. */
static __global__ void matrix_pack_kernel(Matrix matrix, const float *values) {
    size_t row = blockIdx.x;
    if (tiled_column() >= matrix.n_in) return;
    store_floats(static_cast<bf16 *>(matrix.data) + row * matrix_stride(&matrix) + tiled_column(),
                 load_floats(values + row * matrix.n_in + tiled_column()));
}

static void matrix_pack(Device *device, const Matrix *matrix, const float *values) {
    RowTiling tiling(matrix->n_out, matrix->n_in);
    CUDA_RUN(cuda_of(device), matrix_pack_kernel, tiling.grid, tiling.block, 0, *matrix, values);
}

PackedLora lora_packed(const Lora *lora) {
    if (!lora) return {};
    bf16 *a = static_cast<bf16 *>(lora->packed);
    PackedLora packed = {};
    packed.a = view_of(a, lora_hidden_width(lora), lora->n_in);
    packed.b = view_of(a + a_elements(lora), lora->n_out, padded_rank(lora));
    if (lora->rank > FUSED_MAX_RANK) return packed;
    bf16 *a_t = a + factor_elements(lora);
    packed.a_t = view_of(a_t, lora->n_in, lora_hidden_width(lora));
    packed.b_t = view_of(a_t + a_elements(lora), padded_rank(lora), lora->n_out);
    packed.tickets = reinterpret_cast<unsigned *>(a_t + factor_elements(lora));
    return packed;
}

static __device__ __forceinline__ float element_of_a(const Lora &lora, int hidden, int input) {
    int padded = padded_rank(&lora), place = hidden % padded;
    size_t row = hidden / padded * lora.rank + place;
    return place < lora.rank ? lora.a[row * lora.n_in + input] : 0.0f;
}

static __device__ __forceinline__ float element_of_b(const Lora &lora, int output, int place) {
    return place < lora.rank ? lora.b[static_cast<size_t>(output) * lora.rank + place] : 0.0f;
}

/* The vector at `first` of A and B, or of their transposes. */
static __device__ __forceinline__ Vector factor_vector(const Lora &lora, size_t first,
                                                       bool transposed) {
    bool in_a = first < a_elements(&lora);
    int width = transposed ? lora.n_out : padded_rank(&lora);
    if (in_a)
        width = transposed ? lora_hidden_width(&lora) : lora.n_in;
    else
        first -= a_elements(&lora);
    int row = first / width, column = first % width;
    Vector values;
#pragma unroll
    for (int k = 0; k < VECTOR; k++) {
        int i = transposed ? column + k : row, j = transposed ? row : column + k;
        values[k] = in_a ? element_of_a(lora, i, j) : element_of_b(lora, i, j);
    }
    return values;
}

/* Overwrites lora.packed, laid out as PackedLora, from the fp32 A [n_parts rank, n_in] and B
 * [n_out, rank], and zeroes its tickets. A thread writes one vector. */
static __global__ void lora_pack_kernel(Lora lora) {
    size_t first = grid_thread() * VECTOR, n_factors = factor_elements(&lora);
    if (first >= packed_elements(&lora)) return;
    bool transposed = first >= n_factors;
    Vector values = {};
    if (first < 2 * n_factors)
        values = factor_vector(lora, transposed ? first - n_factors : first, transposed);
    store_floats(static_cast<bf16 *>(lora.packed) + first, values);
}

static void lora_pack(Device *device, const Lora *lora) {
    unsigned n_blocks = divide_up(packed_elements(lora), VECTOR * PACK_THREADS);
    CUDA_RUN(cuda_of(device), lora_pack_kernel, n_blocks, PACK_THREADS, 0, *lora);
}

void cuda_install_weights(Device *device) {
    device->matrix_fill = matrix_fill;
    device->matrix_pack = matrix_pack;
    device->floats_shift = floats_shift;
    device->lora_pack = lora_pack;
}
