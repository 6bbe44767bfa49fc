/* norms.cu: RMSNorm and LayerNorm. A block takes a row, and its later passes read from cache. */
#include "kernels/cuda/threads.cuh"

/* y [n, width] = weight x / sqrt(mean(x^2) + eps). Overwrites. */
static __global__ void __launch_bounds__(MAX_BLOCK_THREADS)
    rmsnorm_forward_kernel(bf16 *y, const bf16 *x, Norm norm) {
    size_t row = size_t{blockIdx.x} * norm.width;
    float squares = 0.0f;
    for (int i = first_vector(); i < norm.width; i += block_span()) {
        Vector value = load_floats(x + row + i);
        squares += total(value * value);
    }
    float inverse_rms = rsqrtf(over_block<Sum>(squares) / norm.width + norm.eps);
    for (int i = first_vector(); i < norm.width; i += block_span())
        store_floats(y + row + i,
                     load_floats(x + row + i) * inverse_rms * load_floats(norm.weight + i));
}

/* With g = weight dy and r = 1 / rms(x), dx [n, width] += r g - r^3 mean(g x) x. */
static __global__ void __launch_bounds__(MAX_BLOCK_THREADS)
    rmsnorm_backward_kernel(bf16 *dx, const bf16 *dy, const bf16 *x, Norm norm) {
    size_t row = size_t{blockIdx.x} * norm.width;
    float squares = 0.0f, dot = 0.0f;
    for (int i = first_vector(); i < norm.width; i += block_span()) {
        Vector value = load_floats(x + row + i);
        squares += total(value * value);
        dot += total(load_floats(dy + row + i) * load_floats(norm.weight + i) * value);
    }
    float inverse_rms = rsqrtf(over_block<Sum>(squares) / norm.width + norm.eps);
    float x_factor = -inverse_rms * inverse_rms * over_block<Sum>(dot) / norm.width;
    for (int i = first_vector(); i < norm.width; i += block_span()) {
        Vector g = load_floats(dy + row + i) * load_floats(norm.weight + i);
        Vector gradient = (g + load_floats(x + row + i) * x_factor) * inverse_rms;
        store_floats(dx + row + i, load_floats(dx + row + i) + gradient);
    }
}

/* y [n, width] = weight (x - mean) / sqrt(variance + eps) + bias. Overwrites. */
static __global__ void __launch_bounds__(MAX_BLOCK_THREADS)
    layernorm_forward_kernel(bf16 *y, const bf16 *x, Norm norm) {
    size_t row = size_t{blockIdx.x} * norm.width;
    float sum = 0.0f, squares = 0.0f;
    for (int i = first_vector(); i < norm.width; i += block_span())
        sum += total(load_floats(x + row + i));
    float shift = -over_block<Sum>(sum) / norm.width;
    for (int i = first_vector(); i < norm.width; i += block_span()) {
        Vector centred = load_floats(x + row + i) + shift;
        squares += total(centred * centred);
    }
    float inverse_rms = rsqrtf(over_block<Sum>(squares) / norm.width + norm.eps);
    for (int i = first_vector(); i < norm.width; i += block_span()) {
        Vector normed = (load_floats(x + row + i) + shift) * inverse_rms;
        store_floats(y + row + i,
                     normed * load_floats(norm.weight + i) + load_floats(norm.bias + i));
    }
}

static void rmsnorm_forward(Device *device, Act *y, const Act *x, const Norm *norm, int n) {
    CUDA_RUN(cuda_of(device), rmsnorm_forward_kernel, n, row_threads(norm->width), 0, bf16_of(y),
             bf16_of(x), *norm);
}

static void rmsnorm_backward(Device *device, Act *dx, const Act *dy, const Act *x, const Norm *norm,
                             int n) {
    CUDA_RUN(cuda_of(device), rmsnorm_backward_kernel, n, row_threads(norm->width), 0, bf16_of(dx),
             bf16_of(dy), bf16_of(x), *norm);
}

static void layernorm_forward(Device *device, Act *y, const Act *x, const Norm *norm, int n) {
    CUDA_RUN(cuda_of(device), layernorm_forward_kernel, n, row_threads(norm->width), 0, bf16_of(y),
             bf16_of(x), *norm);
}

void cuda_install_norms(Device *device) {
    device->rmsnorm_forward = rmsnorm_forward;
    device->rmsnorm_backward = rmsnorm_backward;
    device->layernorm_forward = layernorm_forward;
}
