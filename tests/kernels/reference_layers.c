/* The references of products, norms, SwiGLU and RoPE. */
#include "tests/kernels/reference.h"

enum { MAX_HEAD_DIM = 256 };

void reference_product(Tensor y, Tensor x, Tensor weight) {
    for (int o = 0; o < y.width; o++)
        for (int r = 0; r < y.n_rows; r++) {
            Real sum = real_dot(tensor_row(x, r), tensor_row(weight, o), x.width);
            tensor_row(y, r)[o].value += sum.value;
            tensor_row(y, r)[o].squares += sum.squares;
        }
}

void reference_product_backward(Tensor dx, Tensor dy, Tensor weight) {
    for (int o = 0; o < dy.width; o++)
        for (int r = 0; r < dy.n_rows; r++)
            real_add_row(tensor_row(dx, r), tensor_row(dy, r)[o], tensor_row(weight, o), dx.width);
}

void reference_lora(Tensor y, Tensor x, Tensor a, Tensor b, const Lora *lora) {
    for (int r = 0; r < x.n_rows; r++)
        for (int p = 0, first = 0; p < lora->n_parts; first += lora->part_widths[p++])
            for (int k = 0; k < lora->rank; k++) {
                Real lora_hidden =
                    real_dot(tensor_row(x, r), tensor_row(a, p * lora->rank + k), x.width);
                for (int o = first; o < first + lora->part_widths[p]; o++)
                    real_add_product(&tensor_row(y, r)[o], lora_hidden,
                                     lora->scale * tensor_row(b, o)[k].value);
            }
}

void reference_lora_backward(Tensor dx, Tensor da, Tensor db, Tensor dy, Tensor x, Tensor a,
                             Tensor b, const Lora *lora) {
    for (int r = 0; r < x.n_rows; r++)
        for (int p = 0, first = 0; p < lora->n_parts; first += lora->part_widths[p++])
            for (int k = 0; k < lora->rank; k++) {
                int a_row = p * lora->rank + k;
                Real lora_hidden = real_dot(tensor_row(x, r), tensor_row(a, a_row), x.width),
                     dlora_hidden = {0};
                for (int o = first; o < first + lora->part_widths[p]; o++) {
                    double upstream = lora->scale * tensor_row(dy, r)[o].value;
                    real_add_product(&tensor_row(db, o)[k], lora_hidden, upstream);
                    real_add(&dlora_hidden, upstream * tensor_row(b, o)[k].value);
                }
                real_add_row(tensor_row(da, a_row), dlora_hidden, tensor_row(x, r), x.width);
                real_add_row(tensor_row(dx, r), dlora_hidden, tensor_row(a, a_row), x.width);
            }
}

static double inverse_rms(const Real *x, int n, double eps) {
    return 1 / sqrt(real_dot(x, x, n).value / n + eps);
}

/* Without a weight, these two are the identity. */
static void rmsnorm_row(Real *y, const Real *x, const Real *weight, int n, double eps) {
    double inverse = inverse_rms(x, n, eps);
    for (int i = 0; i < n; i++)
        real_add(&y[i], x[i].value * (weight ? weight[i].value * inverse : 1));
}

static void rmsnorm_row_backward(Real *dx, const Real *dy, const Real *x, const Real *weight, int n,
                                 double eps) {
    if (!weight) {
        for (int i = 0; i < n; i++) real_add_product(&dx[i], dy[i], 1);
        return;
    }
    double inverse = inverse_rms(x, n, eps);
    Real along_x = {0};
    for (int i = 0; i < n; i++) real_add_product(&along_x, dy[i], weight[i].value * x[i].value);
    for (int i = 0; i < n; i++) {
        real_add_product(&dx[i], dy[i], weight[i].value * inverse);
        real_add_product(&dx[i], along_x, -x[i].value * inverse * inverse * inverse / n);
    }
}

void reference_rmsnorm(Tensor y, Tensor x, Tensor weight, double eps) {
    for (int r = 0; r < x.n_rows; r++)
        rmsnorm_row(tensor_row(y, r), tensor_row(x, r), weight.want, x.width, eps);
}

void reference_rmsnorm_backward(Tensor dx, Tensor dy, Tensor x, Tensor weight, double eps) {
    for (int r = 0; r < x.n_rows; r++)
        rmsnorm_row_backward(tensor_row(dx, r), tensor_row(dy, r), tensor_row(x, r), weight.want,
                             x.width, eps);
}

void reference_layernorm(Tensor y, Tensor x, Tensor weight, Tensor bias, double eps) {
    for (int r = 0; r < x.n_rows; r++) {
        const Real *row = tensor_row(x, r);
        Real mean = {0};
        double variance = 0;
        for (int i = 0; i < x.width; i++) real_add(&mean, row[i].value / x.width);
        for (int i = 0; i < x.width; i++) variance += pow(row[i].value - mean.value, 2) / x.width;
        for (int i = 0; i < x.width; i++) {
            double gain = weight.want[i].value / sqrt(variance + eps);
            real_add(&tensor_row(y, r)[i], gain * row[i].value);
            real_add_product(&tensor_row(y, r)[i], mean, -gain);
            real_add(&tensor_row(y, r)[i], bias.want[i].value);
        }
    }
}

void reference_swiglu(Tensor y, Tensor gate_up) {
    for (int r = 0; r < y.n_rows; r++)
        for (int i = 0; i < y.width; i++) {
            const Real *row = tensor_row(gate_up, r);
            double gate = row[i].value, up = row[y.width + i].value;
            real_add(&tensor_row(y, r)[i], gate / (1 + exp(-gate)) * up);
        }
}

void reference_swiglu_backward(Tensor dgate_up, Tensor dy, Tensor gate_up) {
    for (int r = 0; r < dy.n_rows; r++)
        for (int i = 0; i < dy.width; i++) {
            const Real *row = tensor_row(gate_up, r);
            Real *drow = tensor_row(dgate_up, r);
            double gate = row[i].value, up = row[dy.width + i].value;
            double sigmoid = 1 / (1 + exp(-gate)), upstream = tensor_row(dy, r)[i].value;
            real_add(&drow[i], upstream * up * sigmoid);
            real_add(&drow[i], upstream * up * gate * sigmoid * (1 - sigmoid));
            real_add(&drow[dy.width + i], upstream * gate * sigmoid);
        }
}

/* Rotates head `head` of row `row` forwards (direction 1) or back (-1); copies a value head. */
static void rotate(Real *out, const Real *x, const HostRope *rope, int row, int head,
                   int direction) {
    int half = (rope->heads.dim - rope->n_fixed) / 2;
    for (int i = 2 * half; i < rope->heads.dim; i++) real_add(&out[i], x[i].value);
    bool is_value = head >= rope->heads.n_query + rope->heads.n_kv;
    const Real *angles = tensor_row(rope->table, rope->positions[row]);
    for (int i = 0; i < half; i++) {
        double cosine = is_value ? 1 : angles[i].value;
        double sine = is_value ? 0 : direction * angles[half + i].value;
        real_add(&out[i], x[i].value * cosine);
        real_add(&out[i], -x[half + i].value * sine);
        real_add(&out[half + i], x[half + i].value * cosine);
        real_add(&out[half + i], x[i].value * sine);
    }
}

static const Real *head_weight(const HostRope *rope, int head) {
    if (head < rope->heads.n_query) return rope->query_weight;
    return head < rope->heads.n_query + rope->heads.n_kv ? rope->key_weight : NULL;
}

void reference_rope(Tensor out, Tensor qkv, const HostRope *rope) {
    int dim = rope->heads.dim;
    for (int r = 0; r < qkv.n_rows; r++)
        for (int head = 0, at = 0; at < qkv.width; head++, at += dim) {
            Real normed[MAX_HEAD_DIM] = {0};
            rmsnorm_row(normed, tensor_row(qkv, r) + at, head_weight(rope, head), dim, rope->eps);
            rotate(tensor_row(out, r) + at, normed, rope, r, head, 1);
        }
}

void reference_rope_backward(Tensor dqkv, Tensor dout, Tensor qkv, const HostRope *rope) {
    int dim = rope->heads.dim;
    for (int r = 0; r < qkv.n_rows; r++)
        for (int head = 0, at = 0; at < qkv.width; head++, at += dim) {
            Real dnormed[MAX_HEAD_DIM] = {0};
            rotate(dnormed, tensor_row(dout, r) + at, rope, r, head, -1);
            rmsnorm_row_backward(tensor_row(dqkv, r) + at, dnormed, tensor_row(qkv, r) + at,
                                 head_weight(rope, head), dim, rope->eps);
        }
}
