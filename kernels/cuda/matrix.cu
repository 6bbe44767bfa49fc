/* matrix.cu: frozen weights, as row-major bf16. */
#include <algorithm>
#include <cstring>
#include <cuda_fp16.h>

#include "kernels/cuda/context.cuh"

/* `host` need not be aligned. */
template <typename Stored>
static void upload_rounded(CudaDevice *cuda, bf16 *memory, const void *host, size_t n) {
    constexpr size_t PIECE = CUDA_STAGING_BYTES / sizeof(bf16);
    for (size_t done = 0; done < n; done += PIECE) {
        size_t count = std::min(n - done, PIECE);
        auto *staged = static_cast<bf16 *>(cuda_stage(cuda, count * sizeof(bf16)));
        for (size_t i = 0; i < count; i++) {
            Stored value;
            memcpy(static_cast<void *>(&value),
                   static_cast<const char *>(host) + (done + i) * sizeof value, sizeof value);
            staged[i] = __float2bfloat16(static_cast<float>(value));
        }
        cuda_send(cuda, memory + done, staged, count * sizeof(bf16));
    }
}

static void matrix_fill(Device *device, const Matrix *matrix, const void *host, Dtype host_dtype,
                        int first_row, int n_rows) {
    size_t width = matrix->n_in, n = width * n_rows;
    bf16 *rows = static_cast<bf16 *>(matrix->data) + width * first_row;
    switch (host_dtype) {
    case DTYPE_BF16:
        device->upload(device, rows, host, n * sizeof(bf16));
        break;
    case DTYPE_F16:
        upload_rounded<__half>(cuda_of(device), rows, host, n);
        break;
    case DTYPE_F32:
        upload_rounded<float>(cuda_of(device), rows, host, n);
        break;
    }
}

void cuda_install_matrix(Device *device) { device->matrix_fill = matrix_fill; }
