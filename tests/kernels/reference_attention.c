/* The references of attention: one query at a time, over an explicit list of keys. */
#include "tests/kernels/reference.h"

/* Where, in a row of the context's source, query head `head` finds its key and its value. */
static int key_column(const Context *context, int head) {
    Heads heads = context->heads;
    int kv_head = head / (heads.n_query / heads.n_kv);
    return context->source.width - heads_kv_width(heads) + kv_head * heads.dim;
}

static int value_column(const Context *context, int head) {
    return key_column(context, head) + context->heads.n_kv * context->heads.dim;
}

static const Real *context_row(const Context *context, int j) {
    return tensor_row(context->source, context->rows[j]);
}

/* Returns the log of the denominator. No test has scores that overflow a double. */
static double softmax(double *weights, const Real *query, const Context *context, int head) {
    int dim = context->heads.dim;
    double total = 0;
    for (int j = 0; j < context->n_rows; j++) {
        const Real *key = context_row(context, j) + key_column(context, head);
        weights[j] = exp(real_dot(query, key, dim).value / sqrt(dim));
        total += weights[j];
    }
    for (int j = 0; j < context->n_rows; j++) weights[j] /= total;
    return log(total);
}

void reference_attend(Real *out, Real *lse, const Real *queries, const Context *context) {
    int dim = context->heads.dim;
    double weights[context->n_rows];
    for (int head = 0, at = 0; head < context->heads.n_query; head++, at += dim) {
        double log_total = softmax(weights, queries + at, context, head);
        /* A relative error in a sum is an absolute one in its log. */
        if (lse) lse[head] = (Real){log_total, 1};
        for (int j = 0; j < context->n_rows; j++)
            real_add_row(out + at, (Real){weights[j], 0},
                         context_row(context, j) + value_column(context, head), dim);
    }
}

static void attend_backward(Tensor dqkv, Tensor dout, int token, const Context *context, int head) {
    int dim = context->heads.dim, at = head * dim;
    int key_at = key_column(context, head), value_at = value_column(context, head);
    const Real *query = tensor_row(context->source, token) + at;
    const Real *upstream = tensor_row(dout, token) + at;
    double weights[context->n_rows];
    Real dweights[context->n_rows], mean = {0};
    softmax(weights, query, context, head);
    for (int j = 0; j < context->n_rows; j++) {
        dweights[j] = real_dot(upstream, context_row(context, j) + value_at, dim);
        real_add_product(&mean, dweights[j], weights[j]);
    }
    for (int j = 0; j < context->n_rows; j++) {
        Real centred = {dweights[j].value - mean.value, dweights[j].squares + mean.squares};
        Real dscore = real_scaled(centred, weights[j] / sqrt(dim));
        Real *dsource = tensor_row(dqkv, context->rows[j]);
        real_add_row(tensor_row(dqkv, token) + at, dscore, context_row(context, j) + key_at, dim);
        real_add_row(dsource + key_at, dscore, query, dim);
        real_add_row(dsource + value_at, (Real){weights[j], 0}, upstream, dim);
    }
}

/* Lists the tokens that `token` attends to, itself last, and returns their number. */
static int list_visible(int32_t *rows, const int32_t *ends, int token) {
    int n = 0;
    for (int j = 0; j < token; j++)
        if (token < ends[j]) rows[n++] = j;
    rows[n] = token;
    return n + 1;
}

void reference_tree(Tensor out, Tensor lse, Tensor qkv, const int32_t *ends, Heads heads) {
    int32_t rows[qkv.n_rows];
    for (int i = 0; i < qkv.n_rows; i++) {
        Context context = {heads, qkv, rows, list_visible(rows, ends, i)};
        reference_attend(tensor_row(out, i), tensor_row(lse, i), tensor_row(qkv, i), &context);
    }
}

void reference_tree_backward(Tensor dqkv, Tensor dout, Tensor qkv, const int32_t *ends,
                             Heads heads) {
    int32_t rows[qkv.n_rows];
    for (int i = 0; i < qkv.n_rows; i++) {
        Context context = {heads, qkv, rows, list_visible(rows, ends, i)};
        for (int head = 0; head < heads.n_query; head++)
            attend_backward(dqkv, dout, i, &context, head);
    }
}
