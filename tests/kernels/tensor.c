#include "tests/kernels/tensor.h"

#include <string.h>

/* Half a unit in the last place, relative to the value, at worst. */
#define BF16_ROUNDING 0x1p-8
/* Devices may flush results near the bottom of fp32's range to zero. */
#define NEGLIGIBLE 1e-30

static size_t dtype_bytes(Dtype dtype) { return dtype == DTYPE_F32 ? 4 : 2; }

static Dtype act_dtype(const Rig *rig) {
    return rig->device->act_bytes == 2 ? DTYPE_BF16 : DTYPE_F32;
}

static Dtype factor_dtype(const Rig *rig) {
    return rig->bf16_products ? DTYPE_BF16 : act_dtype(rig);
}

/* To the nearest, ties to even. */
static double round_to(Dtype dtype, double x) {
    if (dtype == DTYPE_F32 || !isfinite(x)) return (float)x;
    int exponent;
    frexp(x, &exponent);
    if (dtype == DTYPE_F16 && exponent < -13) exponent = -13;
    double unit = ldexp(1, exponent - (dtype == DTYPE_F16 ? 11 : 8));
    return rint(x / unit) * unit;
}

static uint16_t f16_bits(double x) {
    int exponent;
    double fraction = frexp(fabs(x), &exponent);
    int magnitude = fabs(x) < 0x1p-14 ? (int)(fabs(x) * 0x1p24)
                                      : (exponent + 13) * 1024 + (int)(fraction * 2048);
    return (uint16_t)(magnitude + (x < 0 ? 0x8000 : 0));
}

/* Rounds `values` in place, and writes them to `bytes`. */
static void encode(char *bytes, Real *values, size_t n, Dtype dtype) {
    for (size_t i = 0; i < n; i++) {
        values[i] = (Real){round_to(dtype, values[i].value), 0};
        float single = (float)values[i].value;
        uint32_t bits;
        memcpy(&bits, &single, sizeof bits);
        uint16_t half = dtype == DTYPE_F16 ? f16_bits(single) : (uint16_t)(bits >> 16);
        const void *source = dtype == DTYPE_F32 ? (void *)&bits : (void *)&half;
        memcpy(bytes + i * dtype_bytes(dtype), source, dtype_bytes(dtype));
    }
}

static double decode(const void *items, size_t i, Dtype dtype) {
    if (dtype == DTYPE_F32) return ((const float *)items)[i];
    uint32_t bits = (uint32_t)((const uint16_t *)items)[i] << 16;
    float single;
    memcpy(&single, &bits, sizeof single);
    return single;
}

Tensor tensor_output(Rig *rig, Storage storage, int n_rows, int width) {
    Tensor tensor = {.n_rows = n_rows, .width = width};
    tensor.dtype = storage == AS_ACT ? act_dtype(rig) : DTYPE_F32;
    tensor.data = rig_poisoned(rig, tensor_size(tensor) * dtype_bytes(tensor.dtype), 16);
    return tensor_alias(rig, tensor);
}

Tensor tensor_alias(Rig *rig, Tensor tensor) {
    tensor.want = rig_reals(rig, tensor_size(tensor));
    return tensor;
}

void tensor_upload(Rig *rig, Tensor tensor) {
    size_t n = tensor_size(tensor);
    char *bytes = rig_host(rig, n, dtype_bytes(tensor.dtype));
    encode(bytes, tensor.want, n, tensor.dtype);
    rig->device->upload(rig->device, tensor.data, bytes, n * dtype_bytes(tensor.dtype));
}

Tensor tensor_random(Rig *rig, Storage storage, int n_rows, int width, double deviation) {
    Tensor tensor = tensor_output(rig, storage, n_rows, width);
    Dtype precision = storage == AS_FLOAT ? DTYPE_F32
                      : storage == AS_ACT ? act_dtype(rig)
                                          : factor_dtype(rig);
    for (size_t i = 0; i < tensor_size(tensor); i++)
        tensor.want[i].value = round_to(precision, deviation * rig_normal(rig));
    tensor_upload(rig, tensor);
    return tensor;
}

Matrix matrix_random(Rig *rig, Tensor *values, int n_out, int n_in, Dtype dtype, Dtype host_dtype) {
    return matrix_random_like(rig, values, (Matrix){.n_out = n_out, .n_in = n_in, .dtype = dtype},
                              host_dtype);
}

Matrix matrix_random_like(Rig *rig, Tensor *values, Matrix shape, Dtype host_dtype) {
    Device *device = rig->device;
    int n_out = shape.n_out, n_in = shape.n_in;
    *values = tensor_alias(rig, (Tensor){.n_rows = n_out, .width = n_in, .dtype = shape.dtype});
    size_t n = tensor_size(*values), row_bytes = n_in * dtype_bytes(host_dtype);
    for (size_t i = 0; i < n; i++) values->want[i].value = rig_normal(rig) / sqrt(n_in);
    values->want[n - 1].value = -3e-6; /* subnormal in fp16 */
    char *unaligned = (char *)rig_host(rig, n_out * row_bytes + 1, 1) + 1;
    encode(unaligned, values->want, n, host_dtype);
    for (size_t i = 0; i < n; i++)
        values->want[i].value = round_to(factor_dtype(rig), values->want[i].value);

    Matrix matrix = shape;
    size_t n_bytes = device->matrix_bytes(device, &matrix);
    matrix.data = rig_poisoned(rig, n_bytes, 256);
    device->zero(device, matrix.data, n_bytes);
    const int pieces[][2] = {{n_out / 3, n_out - 1}, {n_out - 1, n_out}, {0, n_out / 3}};
    for (int i = 0; i < 3; i++) {
        int first = pieces[i][0], n_rows = pieces[i][1] - first;
        if (n_rows == 0) continue;
        device->matrix_fill(device, &matrix, unaligned + first * row_bytes, host_dtype, first,
                            n_rows);
    }
    return matrix;
}

Lora lora_random(Rig *rig, Tensor *a, Tensor *b, Lora shape) {
    Device *device = rig->device;
    Lora lora = shape;
    /* These sizes give the adapter as much weight in the result as the frozen matrix. */
    *a = tensor_random(rig, AS_ROUNDED_FLOAT, lora.n_parts * lora.rank, lora.n_in,
                       1 / sqrt(lora.n_in));
    *b = tensor_random(rig, AS_ROUNDED_FLOAT, lora.n_out, lora.rank, 1 / sqrt(lora.rank));
    lora.a = a->data;
    lora.b = b->data;
    lora.packed = rig_poisoned(rig, device->lora_packed_bytes(device, &lora), 256);
    device->lora_pack(device, &lora);
    return lora;
}

/* One rounding has a deviation of 0.42 of its worst case, and independent ones add in squares. */
static double bf16_error(int n_roundings) {
    return FP32_ERROR + 6 * 0.42 * BF16_ROUNDING * sqrt(n_roundings);
}

double rounding_error(const Rig *rig, int n_roundings) {
    return bf16_error(act_dtype(rig) == DTYPE_F32 ? 0 : n_roundings);
}

double product_error(const Rig *rig, int n_act_roundings, int n_factor_roundings) {
    return rig->bf16_products ? bf16_error(n_factor_roundings)
                              : rounding_error(rig, n_act_roundings);
}

Tensor tensor_as_held(Rig *rig, Tensor tensor) {
    Tensor held = tensor_alias(rig, tensor);
    const void *items = rig_peek(rig, tensor.data, tensor_size(tensor) * dtype_bytes(tensor.dtype));
    for (size_t i = 0; i < tensor_size(tensor); i++)
        held.want[i].value = decode(items, i, tensor.dtype);
    return held;
}

Tensor tensor_as_factor(Rig *rig, Tensor tensor) {
    Tensor rounded = tensor_alias(rig, tensor);
    for (size_t i = 0; i < tensor_size(tensor); i++)
        rounded.want[i].value = round_to(factor_dtype(rig), tensor.want[i].value);
    return rounded;
}

static double allowed_error(Real want, Dtype dtype, double tolerance) {
    if (tolerance == EXACT) return 0;
    double storage_error = dtype == DTYPE_BF16 ? BF16_ROUNDING * fabs(want.value) : 0;
    return storage_error + tolerance * (fabs(want.value) + sqrt(want.squares)) + NEGLIGIBLE;
}

void tensor_expect(Rig *rig, const char *name, Tensor tensor, double tolerance) {
    enum { MAX_SHOWN = 5 };
    size_t n = tensor_size(tensor), n_wrong = 0;
    const void *items = rig_peek(rig, tensor.data, n * dtype_bytes(tensor.dtype));
    for (size_t i = 0; i < n; i++) {
        Real want = tensor.want[i];
        if (isinf(want.squares)) continue;
        double got = decode(items, i, tensor.dtype);
        rig_digest(rig, &got, sizeof got);
        double allowed = allowed_error(want, tensor.dtype, tolerance);
        if (got == want.value) continue; /* also if infinite */
        if (isnan(want.value) ? isnan(got) : fabs(got - want.value) <= allowed) continue;
        if (n_wrong++ < MAX_SHOWN)
            print_error("%s[%zu][%zu] is %.9g, not %.9g +- %.2g\n", name, i / tensor.width,
                        i % tensor.width, got, want.value, allowed);
    }
    if (n_wrong)
        fail_msg("%s: %zu of %d x %d are wrong", name, n_wrong, tensor.n_rows, tensor.width);
}
