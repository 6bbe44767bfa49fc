/* The references of a Gated DeltaNet. They go a token at a time, and keep every token's state. */
#include <stdlib.h>
#include <string.h>

#include "tests/kernels/reference.h"

enum { MAX_DIM = 256 };

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double silu_slope(double x) { return sigmoid(x) * (1 + x * (1 - sigmoid(x))); }

static void convolve(Real *sums, Tensor qkv, const HostDelta *net, int token) {
    memset(sums, 0, qkv.width * sizeof *sums);
    for (int tap = CONV_TAPS - 1; tap >= 0 && token >= 0; tap--, token = net->parents[token])
        for (int c = 0; c < qkv.width; c++)
            real_add(&sums[c],
                     tensor_row(qkv, token)[c].value * tensor_row(net->taps, c)[tap].value);
}

static double activated(Real sum) { return sum.value * sigmoid(sum.value); }

/* Of the query or key head that holds this column. */
static double squared_length(const Real *sums, DeltaHeads heads, int column) {
    double squares = 1e-6;
    for (int i = 0; i < heads.key_dim; i++)
        squares += pow(activated(sums[column - column % heads.key_dim + i]), 2);
    return squares;
}

static double scale_of(const Real *sums, DeltaHeads heads, int column) {
    if (column >= 2 * delta_key_width(heads)) return 1;
    return 1 / sqrt(squared_length(sums, heads, column) *
                    (column < delta_key_width(heads) ? heads.key_dim : 1));
}

void reference_delta_conv(Tensor mixed, Tensor qkv, const HostDelta *net) {
    for (int t = 0; t < qkv.n_rows; t++) {
        Real sums[qkv.width];
        convolve(sums, qkv, net, t);
        for (int c = 0; c < qkv.width; c++)
            real_add_product(&tensor_row(mixed, t)[c], sums[c],
                             sigmoid(sums[c].value) * scale_of(sums, net->heads, c));
    }
}

void reference_delta_conv_backward(Tensor dqkv, Tensor dmixed, Tensor qkv, const HostDelta *net) {
    DeltaHeads heads = net->heads;
    for (int t = 0; t < qkv.n_rows; t++) {
        const Real *dy = tensor_row(dmixed, t);
        Real sums[qkv.width];
        convolve(sums, qkv, net, t);
        for (int c = 0; c < qkv.width; c++) {
            Real dsum = {0};
            real_add(&dsum, dy[c].value);
            if (c < 2 * delta_key_width(heads)) {
                double along = -activated(sums[c]) / squared_length(sums, heads, c);
                for (int i = 0, at = c - c % heads.key_dim; i < heads.key_dim; i++, at++)
                    real_add(&dsum, dy[at].value * activated(sums[at]) * along);
            }
            dsum = real_scaled(dsum, scale_of(sums, heads, c));
            double slack = dsum.squares * 1e-4; /* where the slope is 0, its own error remains */
            dsum = real_scaled(dsum, silu_slope(sums[c].value));
            dsum.squares += slack;
            for (int tap = CONV_TAPS - 1, at = t; tap >= 0 && at >= 0;
                 tap--, at = net->parents[at]) {
                real_add_product(&tensor_row(dqkv, at)[c], dsum,
                                 tensor_row(net->taps, c)[tap].value);
                real_add_product(&tensor_row(net->dtaps, c)[tap], dsum,
                                 tensor_row(qkv, at)[c].value);
            }
        }
    }
}

/* One token of one value head. */
typedef struct {
    int query, key, value; /* columns of `mixed` */
    const Real *q, *k, *v;
    double beta, log_decay, slope;
} Step;

static Step step_of(Tensor mixed, Tensor gates, const HostDelta *net, int token, int head) {
    DeltaHeads heads = net->heads;
    Step s = {.query = head / (heads.n_value / heads.n_key) * heads.key_dim};
    s.key = delta_key_width(heads) + s.query;
    s.value = 2 * delta_key_width(heads) + head * heads.value_dim;
    const Real *row = tensor_row(mixed, token), *gate = tensor_row(gates, token) + head;
    s.q = row + s.query, s.k = row + s.key, s.v = row + s.value;
    double rate = exp(net->log_rates.want[head].value);
    double a = gate[delta_a_column(heads)].value + net->step_bias.want[head].value;
    s.beta = sigmoid(gate[delta_b_column(heads)].value);
    s.log_decay = -rate * log1p(exp(a));
    s.slope = -rate * sigmoid(a);
    return s;
}

/* States are [n + 1, value_dim, key_dim], and the first is that before any token. */
static double *column_of(double *states, DeltaHeads heads, int token, int j) {
    return states + ((size_t)(token + 1) * heads.value_dim + j) * heads.key_dim;
}

static double *alloc_states(DeltaHeads heads, int n) {
    double *states = calloc((size_t)(n + 1) * heads.value_dim * heads.key_dim, sizeof *states);
    if (!states) abort();
    return states;
}

static double dot(const double *column, const Real *x, int n) {
    double sum = 0;
    for (int i = 0; i < n; i++) sum += column[i] * x[i].value;
    return sum;
}

static double *run_head(Tensor mixed, Tensor gates, const HostDelta *net, int head) {
    DeltaHeads heads = net->heads;
    double *states = alloc_states(heads, mixed.n_rows);
    for (int t = 0; t < mixed.n_rows; t++) {
        Step s = step_of(mixed, gates, net, t, head);
        double decay = exp(s.log_decay);
        for (int j = 0; j < heads.value_dim; j++) {
            const double *before = column_of(states, heads, net->parents[t], j);
            double update = s.beta * (s.v[j].value - decay * dot(before, s.k, heads.key_dim));
            for (int i = 0; i < heads.key_dim; i++)
                column_of(states, heads, t, j)[i] = decay * before[i] + s.k[i].value * update;
        }
    }
    return states;
}

void reference_delta_rule(Tensor out, Tensor mixed, Tensor gates, const HostDelta *net) {
    DeltaHeads heads = net->heads;
    for (int head = 0; head < heads.n_value; head++) {
        double *states = run_head(mixed, gates, net, head);
        for (int t = 0; t < out.n_rows; t++) {
            Step s = step_of(mixed, gates, net, t, head);
            for (int j = 0; j < heads.value_dim; j++)
                for (int i = 0; i < heads.key_dim; i++)
                    real_add(&tensor_row(out, t)[head * heads.value_dim + j],
                             column_of(states, heads, t, j)[i] * s.q[i].value);
        }
        free(states);
    }
}

void reference_delta_rule_backward(Tensor dmixed, Tensor dgates, Tensor dout, Tensor mixed,
                                   Tensor gates, const HostDelta *net) {
    DeltaHeads heads = net->heads;
    for (int head = 0; head < heads.n_value; head++) {
        double *states = run_head(mixed, gates, net, head),
               *dstates = alloc_states(heads, mixed.n_rows);
        for (int t = mixed.n_rows - 1; t >= 0; t--) {
            Step s = step_of(mixed, gates, net, t, head);
            Real *drow = tensor_row(dmixed, t), dbeta = {0}, dlog = {0};
            double decay = exp(s.log_decay);
            for (int j = 0; j < heads.value_dim; j++) {
                const double *before = column_of(states, heads, net->parents[t], j);
                double *dafter = column_of(dstates, heads, t, j);
                double dy = tensor_row(dout, t)[head * heads.value_dim + j].value;
                for (int i = 0; i < heads.key_dim; i++) dafter[i] += s.q[i].value * dy;
                double error = s.v[j].value - decay * dot(before, s.k, heads.key_dim);
                double dupdate = dot(dafter, s.k, heads.key_dim), derror = s.beta * dupdate;
                real_add(&drow[s.value + j], derror);
                real_add(&dbeta, dupdate * error);
                for (int i = 0; i < heads.key_dim; i++) {
                    double ddecayed = dafter[i] - s.k[i].value * derror;
                    real_add(&drow[s.query + i], column_of(states, heads, t, j)[i] * dy);
                    real_add(&drow[s.key + i],
                             dafter[i] * s.beta * error - decay * before[i] * derror);
                    real_add(&dlog, ddecayed * decay * before[i]);
                    column_of(dstates, heads, net->parents[t], j)[i] += decay * ddecayed;
                }
            }
            Real *dgate = tensor_row(dgates, t) + head;
            real_add_product(&dgate[delta_b_column(heads)], dbeta, s.beta * (1 - s.beta));
            real_add_product(&dgate[delta_a_column(heads)], dlog, s.slope);
            real_add_product(&net->dstep_bias.want[head], dlog, s.slope);
            real_add_product(&net->dlog_rates.want[head], dlog, s.log_decay);
        }
        free(states);
        free(dstates);
    }
}

void reference_gated_norm(Tensor y, Tensor dx, Tensor dgates, Tensor dy, Tensor x, Tensor gates,
                          const HostDelta *net) {
    int dim = net->heads.value_dim;
    for (int t = 0; t < x.n_rows; t++)
        for (int at = 0; at < x.width; at += dim) {
            Real normed[MAX_DIM] = {0}, dnormed[MAX_DIM] = {0};
            Tensor head = {1, dim, .want = tensor_row(x, t) + at};
            Tensor dhead = {1, dim, .want = dnormed};
            reference_rmsnorm((Tensor){1, dim, .want = normed}, head, net->norm, net->eps);
            for (int i = 0; i < dim; i++) {
                double z = tensor_row(gates, t)[at + i].value;
                double upstream = tensor_row(dy, t)[at + i].value;
                dnormed[i].value = upstream * z * sigmoid(z);
                real_add(&tensor_row(y, t)[at + i], normed[i].value * z * sigmoid(z));
                Real *dz = &tensor_row(dgates, t)[at + i];
                real_add(dz, upstream * normed[i].value * sigmoid(z));
                real_add(dz, upstream * normed[i].value * (silu_slope(z) - sigmoid(z)));
                real_add(&net->dnorm.want[i],
                         dnormed[i].value * normed[i].value / net->norm.want[i].value);
            }
            reference_rmsnorm_backward((Tensor){1, dim, .want = tensor_row(dx, t) + at}, dhead,
                                       head, net->norm, net->eps);
        }
}
