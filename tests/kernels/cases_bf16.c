/* Cases for faults that the other tolerances would hide in bf16: terms lost to rounding, and
 * logits that are not finite. */
#include "tests/kernels/cases.h"
#include "tests/kernels/tensor.h"

#define ON_CUDA (ON_EMULATOR | ON_GPU)

typedef struct {
    int n, width, n_in;
    bool residual;
    int top_k;
    float top_p;
} Shape;

static double sum_of_acts(Rig *rig, Tensor acts) {
    const uint16_t *bits = rig_download(rig, acts.data, tensor_size(acts) * sizeof *bits);
    double sum = 0;
    for (size_t i = 0; i < tensor_size(acts); i++) {
        union {
            uint32_t bits;
            float value;
        } wide = {(uint32_t)bits[i] << 16};
        sum += wide.value;
    }
    return sum;
}

static void fill(Rig *rig, Tensor tensor, int stride, double value) {
    for (size_t i = 0; i < tensor_size(tensor); i++)
        tensor.want[i].value = i % stride == 0 ? value : 0;
    tensor_upload(rig, tensor);
}

/* An adapter adds the same amount to every output, a small part of a bf16 step. Only a few
 * outputs then round differently, but their mean must move by that amount. */
static void check_faint_adapter(Rig *rig, const void *data) {

    const double amount = 0x1p-12;
    const Shape *shape = data;
    Device *device = rig->device;
    int n = shape->n, width = shape->width, n_in = shape->n_in;
    rig_reserve(rig, (Workload){.max_tokens = n, .max_width = width, .max_rank = 1});
    Tensor weight, a, b, x = tensor_random(rig, AS_ACT, n, n_in, 1);
    Linear linear = {matrix_random(rig, &weight, width, n_in, DTYPE_BF16, DTYPE_BF16), NULL};
    Lora lora = {.n_in = n_in, .n_out = width, .rank = 1, .n_parts = 1, .scale = 1};
    lora.part_widths[0] = width;
    lora = lora_random(rig, &a, &b, lora);
    for (int i = 0; i < n; i++) tensor_row(x, i)->value = 1;
    tensor_upload(rig, x);
    fill(rig, a, n_in, 1);
    fill(rig, b, 1, amount);
    device->lora_pack(device, &lora);

    const Act *residual = shape->residual ? tensor_random(rig, AS_ACT, n, width, 1).data : NULL;
    Tensor y = tensor_output(rig, AS_ACT, n, width);
    Act *lora_hidden = tensor_output(rig, AS_ACT, n, lora_hidden_width(&lora)).data;
    device->linear_forward(device, y.data, NULL, x.data, residual, &linear, NULL, n);
    double plain = sum_of_acts(rig, y);
    device->linear_forward(device, y.data, lora_hidden, x.data, residual, &linear, &lora, n);
    double share = (sum_of_acts(rig, y) - plain) / (double)tensor_size(y) / amount;
    /* With steps of about 2^-7, chance moves the share of 65,536 outputs by about 0.02. */
    if (!(fabs(share - 1) < 0.12)) fail_msg("the outputs moved by %.2f of the amount", share);
}

/* The first row has one finite logit. The second has only NaNs, the third one NaN and the fourth
 * one infinity: their tokens must still be valid indices. */
static void check_unusable_logits(Rig *rig, const void *data) {
    enum { N_ROWS = 4 };
    const Shape *shape = data;
    AllowedTokens allowed_tokens = {N_ROWS, shape->width, 0.6f, NULL, NULL};
    rig_reserve(rig, (Workload){.max_tokens = N_ROWS});
    Tensor logits = tensor_output(rig, AS_FLOAT, N_ROWS, logits_stride(&allowed_tokens));
    for (int i = 0; i < logits.width; i++) {
        tensor_row(logits, 0)[i].value = i == shape->width - 2 ? -3 : -INFINITY;
        tensor_row(logits, 1)[i].value = NAN;
        tensor_row(logits, 2)[i].value = i == 9 ? NAN : i % 7;
        tensor_row(logits, 3)[i].value = i == 9 ? INFINITY : i % 7;
    }
    tensor_upload(rig, logits);
    Draw draws[N_ROWS];
    for (int r = 0; r < N_ROWS; r++) draws[r] = (Draw){r + 1, r, 0.6f, shape->top_k, shape->top_p};
    Sample *samples = rig_poisoned(rig, N_ROWS * sizeof *samples, 16);
    rig->device->sample(rig->device, samples, logits.data, &allowed_tokens,
                        rig_upload(rig, draws, sizeof draws), N_ROWS);
    samples = rig_download(rig, samples, N_ROWS * sizeof *samples);
    assert_int_equal(samples[0].token, shape->width - 2);
    assert_true(samples[0].logprob == 0);
    for (int r = 1; r < N_ROWS; r++) {
        assert_in_range(samples[r].token, 0, shape->width - 1);
        assert_true(isnan(samples[r].logprob));
    }
}

const Case bf16_cases[] = {
    CASE(ON_CUDA, faint_adapter, .n = 128, .width = 512, .n_in = 16),
    CASE(ON_CUDA, faint_adapter, .n = 128, .width = 512, .n_in = 16, .residual = true),
    /* cuBLAS chooses other kernels at real sizes. */
    CASE(ON_GPU, faint_adapter, .n = 128, .width = 6144, .n_in = 2560),
    CASE(ON_GPU, faint_adapter, .n = 2048, .width = 6144, .n_in = 2560),
    CASE(ON_CUDA, unusable_logits, .width = 101),
    CASE(ON_CUDA, unusable_logits, .width = 20001),
    CASE(ON_ALL, unusable_logits, .width = 101, .top_k = 5, .top_p = 0.5f),
    {0},
};
