/* delta_net.c: what stands on either side of the delta rule: the convolution, and the gated norm.
 */
#include "kernels/cpu/vector/delta_net.h"

#include "kernels/cpu/vector/operations.h"

enum { STRIP_COLUMNS = 128 };

/* A convolution, with its taps as [CONV_TAPS, stride]. */
typedef struct {
    float *taps, *zeros;
    size_t stride;
    int width;
    const Act *qkv, *tails;
    const int32_t *history;
} Convolution;

static Convolution alloc_convolution(Bump *bump, DeltaHeads heads) {
    Convolution conv = {.width = delta_qkv_width(heads)};
    conv.stride = round_up(conv.width, LANES);
    conv.taps = bump_floats(bump, CONV_TAPS, conv.stride);
    conv.zeros = bump_floats(bump, 1, conv.stride);
    return conv;
}

size_t ISA(delta_net_workspace_bytes)(Device *device, const Workload *workload) {
    (void)device;
    Bump convolution = {0}, sums = {0};
    alloc_convolution(&convolution, workload->delta_heads);
    alloc_parts(&sums, workload->delta_heads.value_dim);
    return max_size(convolution.used_bytes, sums.used_bytes);
}

static Convolution start_convolution(Device *device, const Act *qkv, const Act *tails,
                                     const DeltaNet *net, const Recurrence *recurrence) {
    Bump workspace = cpu_workspace(device);
    Convolution conv = alloc_convolution(&workspace, net->heads);
    floats_transpose(conv.taps, conv.stride, net->taps, CONV_TAPS, conv.width, CONV_TAPS);
    memset(conv.zeros, 0, conv.stride * sizeof *conv.zeros);
    conv.qkv = qkv, conv.tails = tails, conv.history = recurrence->history;
    return conv;
}

/* The input `back` tokens before this one. */
static const float *input_before(const Convolution *conv, int token, int back) {
    int32_t row = back ? conv->history[token * CONV_HISTORY + back - 1] : token;
    return row >= 0        ? row_at(conv->qkv, row, conv->width)
           : row == NO_ROW ? conv->zeros
                           : row_at(conv->tails, history_in_tails(row), conv->width);
}

static const float *taps_for(const Convolution *conv, int back) {
    return conv->taps + (CONV_HISTORY - back) * conv->stride;
}

/* One head of a row of `qkv`. */
typedef struct {
    int column, dim;
    float length; /* that it is scaled to; 0 for a value head, which is not */
} Span;

static Span head_at(DeltaHeads heads, int column) {
    if (column >= 2 * delta_key_width(heads)) return (Span){column, heads.value_dim, 0};
    bool is_query = column < delta_key_width(heads);
    return (Span){column, heads.key_dim, is_query ? 1.0f / sqrtf((float)heads.key_dim) : 1.0f};
}

/* Writes the head's SiLU and, unless `slopes` is NULL, that function's derivative. */
static void convolve(float *out, float *slopes, const Convolution *conv, int token, Span head) {
    const float *inputs[CONV_TAPS];
    for (int back = 0; back < CONV_TAPS; back++)
        inputs[back] = input_before(conv, token, back) + head.column;
    for (int i = 0, left = head.dim; left > 0; i += LANES, left -= LANES) {
        Vec sum = {0};
        UNROLLED for (int back = 0; back < CONV_TAPS; back++) sum =
            vec_fma(vec_load_n(taps_for(conv, back) + head.column + i, left),
                    vec_load_n(inputs[back] + i, left), sum);
        Vec sigmoid = vec_sigmoid(sum);
        vec_store_n(out + i, sum * sigmoid, left);
        if (slopes) vec_store_n(slopes + i, vec_silu_slope(sum, sigmoid), left);
    }
}

static float inverse_length(const float *x, int dim) {
    return 1.0f / sqrtf(floats_dot(x, x, dim) + DELTA_LENGTH_EPS);
}

/* The oldest row goes first, since a newer one may be read from the slot that is written. */
static void store_tail(Act *tails, int slot, const Convolution *conv, int last_token) {
    for (int back = CONV_HISTORY - 1; slot != NO_SLOT && back >= 0; back--)
        floats_copy(row_at(tails, slot * CONV_HISTORY + back, conv->width),
                    input_before(conv, last_token, back), conv->width);
}

static void store_tails(Act *tails, const Convolution *conv, const Recurrence *recurrence,
                        int walk) {
    for (int c = recurrence->walk_starts[walk]; c < recurrence->walk_starts[walk + 1]; c++) {
        const DeltaChunk *chunk = &recurrence->chunks[c];
        int32_t one = chunk->to[0], other = chunk->to[1];
        store_tail(tails, one == NO_SLOT ? other : one, conv, chunk->first + chunk->n_tokens - 1);
        if (one != NO_SLOT && other != NO_SLOT)
            floats_copy(row_at(tails, other * CONV_HISTORY, conv->width),
                        row_at(tails, one * CONV_HISTORY, conv->width), CONV_HISTORY * conv->width);
    }
}

static void delta_conv_forward(Device *device, Act *mixed, Act *tails, const Act *qkv,
                               const DeltaNet *net, const Recurrence *recurrence) {
    Convolution conv = start_convolution(device, qkv, tails, net, recurrence);
#pragma omp parallel num_threads(row_team(device, 4 * recurrence->n_tokens, conv.width))
    {
#pragma omp for
        for (int t = 0; t < recurrence->n_tokens; t++) {
            for (int column = 0; column < conv.width;) {
                Span head = head_at(net->heads, column);
                float *out = row_at(mixed, t, conv.width) + column;
                convolve(out, NULL, &conv, t, head);
                if (head.length > 0)
                    floats_scale(out, out, head.length * inverse_length(out, head.dim), head.dim);
                column += head.dim;
            }
        }
#pragma omp for nowait
        for (int w = 0; w < (tails ? recurrence->n_walks : 0); w++)
            store_tails(tails, &conv, recurrence, w);
    }
}

/* Turns the gradient of a head of `mixed` into that of its convolution. */
static void activation_backward(float *gradient, const Convolution *conv, int token, Span head) {
    float silu[MAX_DELTA_DIM], slopes[MAX_DELTA_DIM], scale = 1.0f;
    convolve(silu, slopes, conv, token, head);
    if (head.length > 0) {
        float inverse = inverse_length(silu, head.dim);
        floats_add(gradient, silu, -floats_dot(gradient, silu, head.dim) * inverse * inverse,
                   head.dim);
        scale = head.length * inverse;
    }
    for (int i = 0, left = head.dim; left > 0; i += LANES, left -= LANES)
        vec_store_n(gradient + i,
                    vec_load_n(gradient + i, left) * scale * vec_load_n(slopes + i, left), left);
}

/* Writes `n` columns of `dqkv` from `column` on, and adds to their `dtaps` if that is not NULL.
 * Predecessors come first, so each row is written before anything is added to it. */
static void convolution_backward(Act *dqkv, float *dtaps, const Act *dsums, const Convolution *conv,
                                 int n_tokens, int column, int n) {
    float sums[CONV_TAPS][STRIP_COLUMNS] = {0};
    for (int t = 0; t < n_tokens; t++) {
        const float *dsum = row_at(dsums, t, conv->width) + column;
        for (int back = 0; back < CONV_TAPS; back++) {
            int32_t row = back ? conv->history[t * CONV_HISTORY + back - 1] : t;
            if (row == NO_ROW) break;
            const float *x = row_at(conv->qkv, row, conv->width) + column;
            float *dx = row_at(dqkv, row, conv->width) + column;
            for (int i = 0, left = n; left > 0; i += LANES, left -= LANES) {
                Vec g = vec_load_n(dsum + i, left),
                    tap = vec_load_n(taps_for(conv, back) + column + i, left);
                vec_store_n(dx + i, vec_fma(g, tap, back ? vec_load_n(dx + i, left) : vec_of(0)),
                            left);
                vec_store(sums[back] + i,
                          vec_fma(g, vec_load_n(x + i, left), vec_load(sums[back] + i)));
            }
        }
    }
    for (int i = 0; dtaps && i < n; i++)
        for (int back = 0; back < CONV_TAPS; back++)
            dtaps[(column + i) * CONV_TAPS + CONV_HISTORY - back] += sums[back][i];
}

static void delta_conv_backward(Device *device, Act *dqkv, Act *dmixed, const Act *qkv,
                                const DeltaNet *net, const Recurrence *recurrence) {
    Convolution conv = start_convolution(device, qkv, NULL, net, recurrence);
    int n = recurrence->n_tokens;
#pragma omp parallel num_threads(row_team(device, 8 * n, conv.width))
    {
#pragma omp for
        for (int t = 0; t < n; t++) {
            for (int column = 0; column < conv.width;) {
                Span head = head_at(net->heads, column);
                activation_backward(row_at(dmixed, t, conv.width) + column, &conv, t, head);
                column += head.dim;
            }
        }
#pragma omp for nowait
        for (int column = 0; column < conv.width; column += STRIP_COLUMNS)
            convolution_backward(dqkv, net->dtaps, dmixed, &conv, n, column,
                                 min_int(STRIP_COLUMNS, conv.width - column));
    }
}

/* y [n, value width] = rmsnorm(x) z sigmoid(z). Overwrites. */
static void gated_norm_forward(Device *device, Act *y, const Act *x, const Act *gates,
                               const DeltaNet *net, int n) {
    int width = delta_value_width(net->heads);
#pragma omp parallel for num_threads(row_team(device, 3 * n, width))
    for (int r = 0; r < n; r++) {
        float *out = row_at(y, r, width);
        const float *zs = row_at(gates, r, delta_gates_width(net->heads));
        for (int column = 0; column < width; column += net->norm.width)
            rmsnorm_row(out + column, row_at(x, r, width) + column, &net->norm);
        for (int i = 0, left = width; left > 0; i += LANES, left -= LANES) {
            Vec z = vec_load_n(zs + i, left);
            vec_store_n(out + i, vec_load_n(out + i, left) * z * vec_sigmoid(z), left);
        }
    }
}

static void gated_head_backward(float *dx, float *dz, float *dweight, const float *x,
                                const float *zs, const Norm *norm) {
    rmsnorm_row(dz, x, norm);
    for (int i = 0, left = norm->width; left > 0; i += LANES, left -= LANES) {
        Vec z = vec_load_n(zs + i, left), sigmoid = vec_sigmoid(z), dy = vec_load_n(dx + i, left);
        vec_store_n(dz + i, dy * vec_load_n(dz + i, left) * vec_silu_slope(z, sigmoid), left);
        vec_store_n(dx + i, dy * z * sigmoid, left);
    }
    if (dweight) rmsnorm_row_gradient(dweight, dx, x, norm);
    rmsnorm_row_backward(dx, dx, x, norm, false);
}

static void gated_norm_backward(Device *device, Act *dx, Act *dgates, const Act *x,
                                const Act *gates, const DeltaNet *net, int n) {
    int width = delta_value_width(net->heads), gates_width = delta_gates_width(net->heads);
    int dim = net->norm.width;
    Bump workspace = cpu_workspace(device);
    float *parts = alloc_parts(&workspace, dim);
#pragma omp parallel for num_threads(row_team(device, 6 * n, width))
    for (int p = 0; p < SUM_PARTS; p++)
        for (int r = share_start(n, p, SUM_PARTS); r < share_start(n, p + 1, SUM_PARTS); r++)
            for (int at = 0; at < width; at += dim)
                gated_head_backward(row_at(dx, r, width) + at, row_at(dgates, r, gates_width) + at,
                                    net->dnorm ? parts + (size_t)p * dim : NULL,
                                    row_at(x, r, width) + at, row_at(gates, r, gates_width) + at,
                                    &net->norm);
    if (net->dnorm) add_parts(net->dnorm, parts, dim);
}

void ISA(install_delta_net)(Device *device) {
    device->delta_conv_forward = delta_conv_forward;
    device->delta_conv_backward = delta_conv_backward;
    device->gated_norm_forward = gated_norm_forward;
    device->gated_norm_backward = gated_norm_backward;
}
