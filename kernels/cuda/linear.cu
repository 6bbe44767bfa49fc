/* linear.cu: a linear layer with its adapters, as cuBLAS's product and our LoRA kernels.
 *
 * `packed` is A [low_width, n_in] and then B [n_out, padded rank], in bf16, with zeros where each
 * part's rank is padded. `low` is x A'. */
#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/lora_expand.cuh"
#include "kernels/cuda/lora_reduce.cuh"

constexpr int PACK_THREADS = 256;

KERNEL_INLINE int padded_rank(const Lora *lora) { return lora_low_width(lora) / lora->n_parts; }

KERNEL_INLINE size_t a_elements(const Lora *lora) {
    return static_cast<size_t>(lora_low_width(lora)) * lora->n_in;
}

KERNEL_INLINE size_t packed_elements(const Lora *lora) {
    return a_elements(lora) + static_cast<size_t>(lora->n_out) * padded_rank(lora);
}

static Window packed_a(const Lora *lora) {
    return whole_array(static_cast<bf16 *>(lora->packed), lora_low_width(lora), lora->n_in);
}

static Window packed_b(const Lora *lora) {
    return whole_array(static_cast<bf16 *>(lora->packed) + a_elements(lora), lora->n_out,
                       padded_rank(lora));
}

static size_t lora_packed_bytes(Device *, const Lora *lora) {
    return packed_elements(lora) * sizeof(bf16);
}

/* A thread writes one vector. Rows of `b` are aligned only if the rank is. */
static __global__ void lora_pack_kernel(Lora lora) {
    size_t first = grid_thread() * VECTOR;
    if (first >= packed_elements(&lora)) return;
    int padded = padded_rank(&lora);
    Vector values = {};
    if (first < a_elements(&lora)) {
        size_t row = first / lora.n_in;
        int place = row % padded;
        if (place < lora.rank)
            values = load_floats(lora.a + (row / padded * lora.rank + place) * lora.n_in +
                                 first % lora.n_in);
    } else {
        size_t row = (first - a_elements(&lora)) / padded;
        int place = (first - a_elements(&lora)) % padded;
#pragma unroll
        for (int i = 0; i < VECTOR; i++)
            if (place + i < lora.rank) values[i] = lora.b[row * lora.rank + place + i];
    }
    store_floats(static_cast<bf16 *>(lora.packed) + first, values);
}

static void lora_pack(Device *device, const Lora *lora) {
    unsigned n_blocks = divide_up(packed_elements(lora), VECTOR * PACK_THREADS);
    CUDA_RUN(cuda_of(device), lora_pack_kernel, n_blocks, PACK_THREADS, 0, *lora);
}

static BlasWeights weights_of(const Linear *linear) {
    return {linear->weight.data, linear->weight.n_out, linear->weight.n_in};
}

static size_t product_bytes(int n, int width) { return sizeof(float) * n * width; }

/* The backward pass holds dlow, and after it the partial sums of one product at a time. */
static size_t backward_bytes(int n, int width, int low_width) {
    return sizeof(bf16) * n * low_width + lora_partials_bytes(std::max(n, width), low_width);
}

size_t cuda_linear_workspace_bytes(const Workload *workload) {
    Lora widest = {};
    widest.n_parts = LORA_MAX_PARTS;
    widest.rank = workload->max_rank;
    return std::max(
        product_bytes(workload->max_tokens, workload->max_width),
        backward_bytes(workload->max_tokens, workload->max_width, lora_low_width(&widest)));
}

/* Early in training LoRA's term is less than half of a bf16 step of the result, and adding it to a
 * rounded value would lose it. So it always meets the product in fp32: within cuBLAS if the layer
 * has no other term, and otherwise in our kernel, along with the residual and the bias. */
static void linear_forward(Device *device, Act *y, Act *low, const Act *x, const Act *residual,
                           const Linear *linear, const Lora *lora, int n) {
    CudaDevice *cuda = cuda_of(device);
    BlasWeights w = weights_of(linear);
    Window lows = whole_array(bf16_of(low), n, lora ? lora_low_width(lora) : 0);
    if (lora) {
        void *partials = cuda_workspace(cuda, lora_partials_bytes(n, lows.n_columns), __func__);
        if (!partials) return;
        lora_shrink_forward(cuda, bf16_of(low), static_cast<float *>(partials),
                            whole_array(bf16_of(x), n, w.n_in), packed_a(lora));
    }
    if (!residual && !linear->bias) {
        if (lora) lora_expand_forward(cuda, bf16_of(y), lows, packed_b(lora), lora, {});
        blas_forward(cuda, bf16_of(y), bf16_of(x), w, n, lora != nullptr);
        return;
    }

    auto *product = static_cast<float *>(cuda_workspace(cuda, product_bytes(n, w.n_out), __func__));
    if (!product) return;
    blas_forward_fp32(cuda, product, bf16_of(x), w, n);
    Addends addends = {product, bf16_of(residual), linear->bias};
    if (lora)
        lora_expand_forward(cuda, bf16_of(y), lows, packed_b(lora), lora, addends);
    else
        sum_addends(cuda, bf16_of(y), addends, n, w.n_out);
}

/* Accumulates `da` and `db`, and writes the adapters' share of `dx` unless that is NULL. */
static void lora_backward(CudaDevice *cuda, bf16 *dx, float *da, float *db, Window dy, Window x,
                          Window low, const Lora *lora) {
    int n = x.n_rows, padded = padded_rank(lora);
    size_t n_bytes = backward_bytes(n, std::max(lora->n_in, lora->n_out), low.n_columns);
    auto *dlow = static_cast<bf16 *>(cuda_workspace(cuda, n_bytes, __func__));
    if (!dlow) return;
    auto *partials = reinterpret_cast<float *>(dlow + static_cast<size_t>(n) * low.n_columns);

    for (int part = 0, first = 0; part < lora->n_parts; first += lora->part_widths[part++]) {
        int width = lora->part_widths[part], first_low = part * padded;
        Window part_dy = window_columns(dy, first, width);
        lora_shrink_backward(cuda, dlow + first_low, partials, part_dy,
                             window_rows(packed_b(lora), first, width), lora);
        lora_gradient_b(cuda, db + static_cast<size_t>(first) * lora->rank, partials, part_dy,
                        window_columns(low, first_low, padded), lora);
    }
    Window dlows = whole_array(dlow, n, low.n_columns);
    lora_gradient_a(cuda, da, partials, x, dlows, lora);
    if (dx) lora_expand_backward(cuda, dx, dlows, packed_a(lora));
}

static void linear_backward(Device *device, Act *dx, float *da, float *db, const Act *dy,
                            const Act *x, const Act *low, const Linear *linear, const Lora *lora,
                            int n) {
    CudaDevice *cuda = cuda_of(device);
    BlasWeights w = weights_of(linear);
    if (lora)
        lora_backward(cuda, bf16_of(dx), da, db, whole_array(bf16_of(dy), n, w.n_out),
                      whole_array(bf16_of(x), n, w.n_in),
                      whole_array(bf16_of(low), n, lora_low_width(lora)), lora);
    if (dx) blas_backward(cuda, bf16_of(dx), bf16_of(dy), w, n, lora != nullptr);
}

void cuda_install_linear(Device *device) {
    device->lora_packed_bytes = lora_packed_bytes;
    device->lora_pack = lora_pack;
    device->linear_forward = linear_forward;
    device->linear_backward = linear_backward;
}
