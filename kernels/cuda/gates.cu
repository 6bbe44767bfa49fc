/* gates.cu: elementwise gates: those of gated attention, and the gated norm of a DeltaNet. */
#include "kernels/cuda/sums.cuh"

/* Copies a row's queries, gates, keys and values into `projected`, or out of it. On a RowTiling of
 * that. */
static __global__ void move_query_gates_kernel(bf16 *projected, bf16 *qkv, bf16 *gates, Heads heads,
                                               bool joins) {
    int query_width = heads_query_width(heads), width = heads_qkv_width(heads);
    int column = tiled_column(), piece = column / heads.dim;
    if (column >= width + query_width) return;
    size_t row = blockIdx.x;
    bool is_query_part = column < 2 * query_width;
    int place = is_query_part ? piece / 2 * heads.dim + column % heads.dim : column - query_width;
    auto *whole = reinterpret_cast<uint4 *>(projected + row * (width + query_width) + column);
    auto *part = reinterpret_cast<uint4 *>(
        (is_query_part && piece % 2 ? gates + row * query_width : qkv + row * width) + place);
    *(joins ? whole : part) = *(joins ? part : whole);
}

static void move_query_gates(Device *device, Act *projected, Act *qkv, Act *gates, Heads heads,
                             int n, bool joins) {
    RowTiling tiling(n, heads_qkv_width(heads) + heads_query_width(heads));
    CUDA_RUN(cuda_of(device), move_query_gates_kernel, tiling.grid, tiling.block, 0,
             bf16_of(projected), bf16_of(qkv), bf16_of(gates), heads, joins);
}

/* y [n, width] = x sigmoid(gates). Overwrites. On a RowTiling. */
static __global__ void sigmoid_gate_forward_kernel(bf16 *y, const bf16 *x, const bf16 *gates,
                                                   int width) {
    if (tiled_column() >= width) return;
    size_t at = size_t{blockIdx.x} * width + tiled_column();
    store_floats(y + at, load_floats(x + at) * sigmoid(load_floats(gates + at)));
}

/* With s = sigmoid(gates), dx = dy s and dgates = dy x s (1 - s). Likewise. */
static __global__ void sigmoid_gate_backward_kernel(bf16 *dx, bf16 *dgates, const bf16 *dy,
                                                    const bf16 *x, const bf16 *gates, int width) {
    if (tiled_column() >= width) return;
    size_t at = size_t{blockIdx.x} * width + tiled_column();
    Vector gate = load_floats(gates + at), passed = load_floats(dy + at) * sigmoid(gate);
    store_floats(dx + at, passed);
    store_floats(dgates + at, passed * load_floats(x + at) * sigmoid(gate * -1.0f));
}

static void sigmoid_gate_forward(Device *device, Act *y, const Act *x, const Act *gates, int n,
                                 int width) {
    RowTiling tiling(n, width);
    CUDA_RUN(cuda_of(device), sigmoid_gate_forward_kernel, tiling.grid, tiling.block, 0, bf16_of(y),
             bf16_of(x), bf16_of(gates), width);
}

static void sigmoid_gate_backward(Device *device, Act *dx, Act *dgates, const Act *dy, const Act *x,
                                  const Act *gates, int n, int width) {
    RowTiling tiling(n, width);
    CUDA_RUN(cuda_of(device), sigmoid_gate_backward_kernel, tiling.grid, tiling.block, 0,
             bf16_of(dx), bf16_of(dgates), bf16_of(dy), bf16_of(x), bf16_of(gates), width);
}

/* A thread's vector of one head of x. Neighbouring lanes hold the rest of the head, and all lanes
 * of a warp make one together. */
struct NormedVector {
    Vector unit; /* x / rms(x) */
    float inverse_rms;

    __device__ NormedVector(Vector x, const Norm &norm) {
        inverse_rms =
            rsqrtf(over_lanes<Sum>(total(x * x), norm.width / VECTOR) / norm.width + norm.eps);
        unit = x * inverse_rms;
    }
};

/* y [n, value width] = rmsnorm(x) z sigmoid(z), head by head. Overwrites. On a RowTiling. */
static __global__ void gated_norm_forward_kernel(bf16 *y, const bf16 *x, const bf16 *gates,
                                                 DeltaHeads heads, Norm norm) {
    int width = delta_value_width(heads), column = min(tiled_column(), width - VECTOR);
    size_t row = blockIdx.x;
    NormedVector normed(load_floats(x + row * width + column), norm);
    if (tiled_column() >= width) return;
    Vector z = load_floats(gates + row * delta_gates_width(heads) + column);
    store_floats(y + row * width + column,
                 normed.unit * load_floats(norm.weight + column % norm.width) * z * sigmoid(z));
}

/* Turns `dx` from the gradient of y into that of x, and overwrites z of `dgates`. Unless it is
 * NULL, parts[block] gets the block's share of the weight's gradient, for each head. On a RowTiling
 * of the parts. */
static __global__ void gated_norm_backward_kernel(bf16 *dx, bf16 *dgates, float *parts,
                                                  const bf16 *x, const bf16 *gates,
                                                  DeltaHeads heads, Norm norm, int n) {
    int width = delta_value_width(heads), column = tiled_column();
    bool is_inside = column < width;
    auto load = [&](const bf16 *array, size_t at) {
        return is_inside ? load_floats(array + at) : Vector{};
    };
    Vector weight = load_floats(norm.weight + column % norm.width), sum = {};
    for (size_t row = blockIdx.x; row < static_cast<size_t>(n); row += gridDim.x) {
        size_t at = row * width + column, at_gate = row * delta_gates_width(heads) + column;
        NormedVector normed(load(x, at), norm);
        Vector z = load(gates, at_gate), dy = load(dx, at), dnormed = dy * z * sigmoid(z);
        Vector g = dnormed * weight;
        float along = over_lanes<Sum>(total(g * normed.unit), norm.width / VECTOR) / norm.width;
        sum = sum + dnormed * normed.unit;
        if (!is_inside) continue;
        store_floats(dx + at, (g + normed.unit * -along) * normed.inverse_rms);
        store_floats(dgates + at_gate, dy * normed.unit * weight * silu_slope(z));
    }
    if (parts && is_inside) store_floats(parts + size_t{blockIdx.x} * width + column, sum);
}

static void gated_norm_forward(Device *device, Act *y, const Act *x, const Act *gates,
                               const DeltaNet *net, int n) {
    RowTiling tiling(n, delta_value_width(net->heads));
    CUDA_RUN(cuda_of(device), gated_norm_forward_kernel, tiling.grid, tiling.block, 0, bf16_of(y),
             bf16_of(x), bf16_of(gates), net->heads, net->norm);
}

static void gated_norm_backward(Device *device, Act *dx, Act *dgates, const Act *x,
                                const Act *gates, const DeltaNet *net, int n) {
    CudaDevice *cuda = cuda_of(device);
    int width = delta_value_width(net->heads), n_parts = count_sum_parts(n, width);
    auto *parts = static_cast<float *>(cuda_workspace(cuda, column_sums_bytes(n, width), __func__));
    if (!parts) return;
    RowTiling tiling(n_parts, width);
    CUDA_RUN(cuda, gated_norm_backward_kernel, tiling.grid, tiling.block, 0, bf16_of(dx),
             bf16_of(dgates), net->dnorm ? parts : nullptr, bf16_of(x), bf16_of(gates), net->heads,
             net->norm, n);
    if (net->dnorm)
        add_parts(cuda, net->dnorm, parts, n_parts * net->heads.n_value, net->norm.width);
}

void cuda_install_gates(Device *device) {
    device->move_query_gates = move_query_gates;
    device->sigmoid_gate_forward = sigmoid_gate_forward;
    device->sigmoid_gate_backward = sigmoid_gate_backward;
    device->gated_norm_forward = gated_norm_forward;
    device->gated_norm_backward = gated_norm_backward;
}
