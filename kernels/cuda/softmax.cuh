/* softmax.cuh: a row of logits, free or constrained, and its distribution as one block finds it. */
#ifndef KERNELS_CUDA_SOFTMAX_CUH
#define KERNELS_CUDA_SOFTMAX_CUH
#include <cfloat>

#include "kernels/cuda/threads.cuh"

/* Constrained rows are short, and the host does not know their lengths. */
static inline int softmax_threads(const AllowedTokens *allowed_tokens) {
    return allowed_tokens->ids ? 2 * WARP_LANES : row_threads(allowed_tokens->n_vocab);
}

struct LogitRow {
    size_t offset; /* in the logits, in their gradient, and in a constrained row's ids */
    int n_choices, n_stored;
    bool is_free; /* and so aligned, and padded to whole vectors */

    __device__ LogitRow(const AllowedTokens &allowed_tokens, int row)
        : is_free(!allowed_tokens.ids) {
        n_choices = is_free ? allowed_tokens.n_vocab
                            : allowed_tokens.starts[row + 1] - allowed_tokens.starts[row];
        n_stored = is_free ? logits_stride(&allowed_tokens) : n_choices;
        offset = is_free ? static_cast<size_t>(row) * n_stored : allowed_tokens.starts[row];
    }

    /* The logits from choice `first` on, with -infinity beyond the last. */
    __device__ __forceinline__ Vector load(const float *logits, int first) const {
        const float *from = logits + offset + first;
        if (is_free && first + VECTOR <= n_choices) return load_floats(from);
        Vector x;
#pragma unroll
        for (int i = 0; i < VECTOR; i++) x[i] = first + i < n_choices ? from[i] : -INFINITY;
        return x;
    }

    __device__ __forceinline__ void store(bf16 *dlogits, int first, const Vector &x) const {
        bf16 *to = dlogits + offset + first;
        if (is_free) {
            store_floats(to, x);
            return;
        }
#pragma unroll
        for (int i = 0; i < VECTOR; i++)
            if (first + i < n_choices) to[i] = __float2bfloat16(x[i]);
    }
};

/* weight x, but 0 where the weight is, even if x is infinite. */
static __device__ __forceinline__ float weighted(float weight, float x) {
    return weight == 0.0f ? 0.0f : weight * x;
}

static __device__ __forceinline__ float inverse_temperature_of(float temperature) {
    return temperature > 0.0f ? 1.0f / temperature : 1.0f;
}

struct Softmax {
    float top, inverse_temperature; /* `top` is the greatest logit */
    float log_sum, entropy;

    struct Ignore {
        __device__ void operator()(const Vector &, int) const {}
    };

    /* The whole block calls this. It reads the row once: each thread keeps the sums of e^z and of
     * z e^z, and moves them whenever its `top`, and with it the origin of z, rises. All threads
     * together pass what they load to visit(logits, first choice). A Row loads as a LogitRow does.
     */
    template <typename Row, typename Visit = Ignore>
    __device__ Softmax(const Row &row, const float *logits, float temperature, Visit &&visit = {})
        : top(-FLT_MAX), inverse_temperature(inverse_temperature_of(temperature)) {
        float sum = 0.0f, moment = 0.0f;
        for (int start = 0; start < row.n_choices; start += block_span()) {
            Vector x = row.load(logits, start + first_vector());
            visit(x, start + first_vector());
            float highest = top;
#pragma unroll
            for (int i = 0; i < VECTOR; i++) highest = fmaxf(highest, x[i]);
            raise_top(highest, sum, moment);
#pragma unroll
            for (int i = 0; i < VECTOR; i++) {
                float z = relative(x[i]), weight = expf(z);
                sum += weight;
                moment += weighted(weight, z);
            }
        }
        raise_top(over_block<Greatest>(top), sum, moment);
        sum = over_block<Sum>(sum);
        log_sum = logf(sum);
        entropy = log_sum - over_block<Sum>(moment) / sum;
    }

    /* z: exactly 0 for the greatest logit. */
    __device__ float relative(float logit) const { return (logit - top) * inverse_temperature; }
    __device__ float logprob(float logit) const { return relative(logit) - log_sum; }

  private:
    __device__ void raise_top(float highest, float &sum, float &moment) {
        float shift = (top - highest) * inverse_temperature, factor = expf(shift);
        moment = weighted(factor, moment + shift * sum);
        sum *= factor;
        top = highest;
    }
};

#endif
