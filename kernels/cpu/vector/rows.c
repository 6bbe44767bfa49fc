/* rows.c: operations on one row at a time: norms, activations, rotation, gathering and pooling. */
#include "kernels/cpu/vector/rows.h"

#include "kernels/cpu/vector/operations.h"

/* y [n, width] = weight x / sqrt(mean(x^2) + eps). Overwrites. */
static void rmsnorm_forward(Device *device, Act *y, const Act *x, const Norm *norm, int n) {
#pragma omp parallel for num_threads(row_team(device, n, norm->width))
    for (int r = 0; r < n; r++)
        rmsnorm_row(row_at(y, r, norm->width), row_at(x, r, norm->width), norm);
}

/* With g = weight dy and r = 1 / rms(x), dx [n, width] += r g - r^3 mean(g x) x. */
static void rmsnorm_backward(Device *device, Act *dx, const Act *dy, const Act *x, const Norm *norm,
                             int n) {
#pragma omp parallel for num_threads(row_team(device, n, norm->width))
    for (int r = 0; r < n; r++)
        rmsnorm_row_backward(row_at(dx, r, norm->width), row_at(dy, r, norm->width),
                             row_at(x, r, norm->width), norm, true);
}

static void layernorm_row(float *y, const float *x, const Norm *norm) {
    Vec sum = {0};
    for (int i = 0; i < norm->width; i += LANES) sum += vec_load_n(x + i, norm->width - i);
    float mean = vec_sum(sum) / (float)norm->width;
    for (int i = 0, left = norm->width; left > 0; i += LANES, left -= LANES)
        vec_store_n(y + i, vec_load_n(x + i, left) - mean, left);
    rmsnorm_row(y, y, norm);
    floats_add(y, norm->bias, 1.0f, norm->width);
}

/* y [n, width] = rmsnorm(x - mean(x)) + bias. Overwrites. */
static void layernorm_forward(Device *device, Act *y, const Act *x, const Norm *norm, int n) {
#pragma omp parallel for num_threads(row_team(device, n, norm->width))
    for (int r = 0; r < n; r++)
        layernorm_row(row_at(y, r, norm->width), row_at(x, r, norm->width), norm);
}

/* y [n, width] = gate sigmoid(gate) up, from gate_up [n, 2 width]. Overwrites. */
static void swiglu_forward(Device *device, Act *y, const Act *gate_up, int n, int width) {
#pragma omp parallel for num_threads(row_team(device, 2 * n, width))
    for (int r = 0; r < n; r++) {
        const float *gates = row_at(gate_up, 2 * r, width), *ups = gates + width;
        float *out = row_at(y, r, width);
        for (int i = 0, left = width; left > 0; i += LANES, left -= LANES) {
            Vec gate = vec_load_n(gates + i, left);
            vec_store_n(out + i, gate * vec_sigmoid(gate) * vec_load_n(ups + i, left), left);
        }
    }
}

/* With s = sigmoid(gate), dgate = dy up s (1 + gate (1 - s)) and dup = dy gate s. Overwrites
 * dgate_up [n, 2 width]. */
static void swiglu_backward(Device *device, Act *dgate_up, const Act *dy, const Act *gate_up, int n,
                            int width) {
#pragma omp parallel for num_threads(row_team(device, 2 * n, width))
    for (int r = 0; r < n; r++) {
        const float *gates = row_at(gate_up, 2 * r, width), *ups = gates + width;
        const float *douts = row_at(dy, r, width);
        float *dgates = row_at(dgate_up, 2 * r, width), *dups = dgates + width;
        for (int i = 0, left = width; left > 0; i += LANES, left -= LANES) {
            Vec gate = vec_load_n(gates + i, left), up = vec_load_n(ups + i, left);
            Vec dout = vec_load_n(douts + i, left), sig = vec_sigmoid(gate);
            vec_store_n(dgates + i, dout * up * sig * (1.0f + gate * (1.0f - sig)), left);
            vec_store_n(dups + i, dout * gate * sig, left);
        }
    }
}

/* By formula 7.1.26 of the Handbook of Mathematical Functions, whose erf is within 1.5e-7. */
ALWAYS_INLINE Vec gelu(Vec x) {
    static const float SERIES[] = {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f,
                                   0.254829592f};
    Vec z = vec_max(x, -x) * (float)M_SQRT1_2;
    Vec t = 1.0f / (1.0f + 0.3275911f * z);
    Vec tail = 0.5f * t * vec_polynomial(t, SERIES, 5) * vec_exp(-z * z);
    return x * vec_select(x < 0.0f, tail, 1.0f - tail);
}

/* x [n, width] = x (1 + erf(x / sqrt 2)) / 2, in place. */
static void gelu_forward(Device *device, Act *x, int n, int width) {
#pragma omp parallel for num_threads(row_team(device, 2 * n, width))
    for (int r = 0; r < n; r++) {
        float *row = row_at(x, r, width);
        for (int i = 0, left = width; left > 0; i += LANES, left -= LANES)
            vec_store_n(row + i, gelu(vec_load_n(row + i, left)), left);
    }
}

/* Rotates one head by the angles of `position`, or back if `direction` is -1. */
static void rotate(float *out, const float *head, const Rope *rope, int position, float direction) {
    int n_turning = rope->heads.dim - rope->n_fixed, half = n_turning / 2;
    const float *cosines = rope->table + (size_t)position * n_turning;
    if (out != head) floats_copy(out + n_turning, head + n_turning, rope->n_fixed);
    for (int i = 0, left = half; left > 0; i += LANES, left -= LANES) {
        Vec cosine = vec_load_n(cosines + i, left);
        Vec sine = vec_load_n(cosines + half + i, left) * direction;
        Vec a = vec_load_n(head + i, left), b = vec_load_n(head + half + i, left);
        vec_store_n(out + i, a * cosine - b * sine, left);
        vec_store_n(out + half + i, b * cosine + a * sine, left);
    }
}

/* `head` counts the query heads and then the key heads. */
static Norm head_norm(const Rope *rope, int head) {
    const float *weight = head < rope->heads.n_query ? rope->query_weight : rope->key_weight;
    return (Norm){.weight = weight, .width = rope->heads.dim, .eps = rope->eps};
}

/* For halves (a, b) of each query and key head of qkv [n, n_query + 2 n_kv, dim], after QK-norm if
 * there is one: out = (a cos - b sin, b cos + a sin). Values are copied. Overwrites. */
static void rope_forward(Device *device, Act *out, const Act *qkv, const int32_t *positions,
                         const Rope *rope, int n) {
    Heads heads = rope->heads;
    int width = heads_qkv_width(heads);
#pragma omp parallel for num_threads(row_team(device, n, width))
    for (int r = 0; r < n; r++) {
        float *to = row_at(out, r, width);
        const float *from = row_at(qkv, r, width);
        for (int h = 0; h < heads.n_query + heads.n_kv; h++, to += heads.dim, from += heads.dim) {
            Norm norm = head_norm(rope, h);
            if (norm.weight) rmsnorm_row(to, from, &norm);
            rotate(to, norm.weight ? to : from, rope, positions[r], 1.0f);
        }
        if (to != from) floats_copy(to, from, heads.n_kv * heads.dim);
    }
}

/* In place: rotates dqkv's query and key heads back, then applies RMSNorm's backward pass. */
static void rope_backward(Device *device, Act *dqkv, const Act *qkv, const int32_t *positions,
                          const Rope *rope, int n) {
    Heads heads = rope->heads;
    int width = heads_qkv_width(heads);
#pragma omp parallel for num_threads(row_team(device, n, width))
    for (int r = 0; r < n; r++) {
        for (int h = 0; h < heads.n_query + heads.n_kv; h++) {
            size_t column = (size_t)h * heads.dim;
            float *head = row_at(dqkv, r, width) + column;
            Norm norm = head_norm(rope, h);
            rotate(head, head, rope, positions[r], -1.0f);
            if (norm.weight)
                rmsnorm_row_backward(head, head, row_at(qkv, r, width) + column, &norm, false);
        }
    }
}

static void move_query_gates(Device *device, Act *projected, Act *qkv, Act *gates, Heads heads,
                             int n, bool joins) {
    size_t dim = heads.dim, n_query = heads.n_query;
    int query_width = heads_query_width(heads), width = heads_qkv_width(heads);
#pragma omp parallel for num_threads(row_team(device, n, width))
    for (int r = 0; r < n; r++) {
        for (size_t piece = 0; piece <= 2 * n_query; piece++) {
            float *whole = row_at(projected, r, width + query_width) + piece * dim;
            float *part = (piece % 2 ? row_at(gates, r, query_width) : row_at(qkv, r, width)) +
                          piece / 2 * dim;
            floats_copy(joins ? whole : part, joins ? part : whole,
                        piece < 2 * n_query ? heads.dim : heads_kv_width(heads));
        }
    }
}

/* y [n, width] = x sigmoid(gates). Overwrites. */
static void sigmoid_gate_forward(Device *device, Act *y, const Act *x, const Act *gates, int n,
                                 int width) {
#pragma omp parallel for num_threads(row_team(device, 2 * n, width))
    for (int r = 0; r < n; r++)
        for (int i = 0, left = width; left > 0; i += LANES, left -= LANES)
            vec_store_n(row_at(y, r, width) + i,
                        vec_load_n(row_at(x, r, width) + i, left) *
                            vec_sigmoid(vec_load_n(row_at(gates, r, width) + i, left)),
                        left);
}

/* With s = sigmoid(gates), dx = dy s and dgates = dy x s (1 - s). Overwrites. */
static void sigmoid_gate_backward(Device *device, Act *dx, Act *dgates, const Act *dy, const Act *x,
                                  const Act *gates, int n, int width) {
#pragma omp parallel for num_threads(row_team(device, 2 * n, width))
    for (int r = 0; r < n; r++) {
        for (int i = 0, left = width; left > 0; i += LANES, left -= LANES) {
            Vec sig = vec_sigmoid(vec_load_n(row_at(gates, r, width) + i, left));
            Vec passed = vec_load_n(row_at(dy, r, width) + i, left) * sig;
            vec_store_n(row_at(dx, r, width) + i, passed, left);
            vec_store_n(row_at(dgates, r, width) + i,
                        passed * vec_load_n(row_at(x, r, width) + i, left) * (1.0f - sig), left);
        }
    }
}

/* y[i] = x[rows[i]], for y [n, width]. Overwrites. */
static void gather_forward(Device *device, Act *y, const Act *x, const int32_t *rows, int n,
                           int width) {
#pragma omp parallel for num_threads(row_team(device, n, width))
    for (int i = 0; i < n; i++) floats_copy(row_at(y, i, width), row_at(x, rows[i], width), width);
}

/* dx[rows[i]] += dy[i], for dy [n, width]. */
static void gather_backward(Device *device, Act *dx, const Act *dy, const int32_t *rows, int n,
                            int width) {
#pragma omp parallel for num_threads(row_team(device, n, width))
    for (int first = 0; first < n; first++) {
        if (first > 0 && rows[first] == rows[first - 1]) continue; /* one thread adds each run */
        for (int i = first; i < n && rows[i] == rows[first]; i++)
            floats_add(row_at(dx, rows[i], width), row_at(dy, i, width), 1.0f, width);
    }
}

/* y [n_spans, width] = m / |m|, where m is the mean of a span's rows of x. Overwrites. */
static void pool_forward(Device *device, float *y, const Act *x, const Spans *spans, int width) {
    const float min_length = 1e-12f; /* leaves a mean of zero as it is */
#pragma omp parallel for num_threads(row_team(device, spans->n_spans * spans->max_length, width))
    for (int s = 0; s < spans->n_spans; s++) {
        float *mean = y + (size_t)s * width;
        float share = 1.0f / (float)(spans->ends[s] - spans->firsts[s]);
        memset(mean, 0, width * sizeof *mean);
        for (int r = spans->firsts[s]; r < spans->ends[s]; r++)
            floats_add(mean, row_at(x, r, width), share, width);
        float length = sqrtf(floats_dot(mean, mean, width));
        floats_scale(mean, mean, 1.0f / fmaxf(length, min_length), width);
    }
}

void ISA(install_rows)(Device *device) {
    device->rmsnorm_forward = rmsnorm_forward;
    device->rmsnorm_backward = rmsnorm_backward;
    device->layernorm_forward = layernorm_forward;
    device->swiglu_forward = swiglu_forward;
    device->swiglu_backward = swiglu_backward;
    device->gelu_forward = gelu_forward;
    device->rope_forward = rope_forward;
    device->rope_backward = rope_backward;
    device->move_query_gates = move_query_gates;
    device->sigmoid_gate_forward = sigmoid_gate_forward;
    device->sigmoid_gate_backward = sigmoid_gate_backward;
    device->gather_forward = gather_forward;
    device->gather_backward = gather_backward;
    device->pool_forward = pool_forward;
}
