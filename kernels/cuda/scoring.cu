/* scoring.cu: the log-probabilities of given tokens, their loss and its gradient. A block takes a
 * row of logits and reads it once, and again only to write its gradient. */
#include "kernels/cuda/softmax.cuh"
#include "kernels/formulas.h"

static __global__ void __launch_bounds__(MAX_BLOCK_THREADS)
    score_kernel(TokenScore *scores, const float *logits, AllowedTokens allowed_tokens,
                 TokenTargets targets) {
    LogitRow row(allowed_tokens, blockIdx.x);
    Softmax softmax(row, logits, allowed_tokens.temperature);
    int end = targets.starts[blockIdx.x + 1];
    for (int t = targets.starts[blockIdx.x] + threadIdx.x; t < end; t += blockDim.x) {
        float logit = logits[row.offset + targets.items[t].choice];
        scores[t] = {softmax.logprob(logit), softmax.entropy, 0.0f, 0.0f, 0.0f};
    }
}

namespace {

/* The loss of one row's targets. With p = softmax(z), H its entropy, s_t the weighted slope of
 * target t and W the sum of their token_bonus_weight,
 *
 *     dloss / dz_j = p_j (W entropy_weight (log p_j + H) - sum of all s_t)
 *                    + the sum of s_t over the targets that chose j. */
struct RowLoss {
    const TokenTargets &targets;
    const Objective &objective;
    const Softmax &softmax;
    const float *logits; /* of this row */
    int first, end;      /* its targets */
    float total_slope, bonus_weight;

    /* Fills the score of target t, and returns its slope. */
    __device__ __forceinline__ float score(TokenScore *out, int t) const {
        TokenTarget target = targets.items[t];
        out->logprob = softmax.logprob(logits[target.choice]);
        out->entropy = softmax.entropy;
        return token_loss(out, &target, targets.reference ? &targets.reference[t] : nullptr,
                          &objective);
    }

    __device__ __forceinline__ float gradient(float logit, float own_slope) const {
        float logprob = softmax.logprob(logit);
        float spread = bonus_weight * objective.entropy_weight * (logprob + softmax.entropy);
        return objective.scale * softmax.inverse_temperature *
               (weighted(expf(logprob), spread - total_slope) + own_slope);
    }

    /* Sums the slopes of the targets that chose as t did. False unless t is the first of them. */
    __device__ __forceinline__ bool gather_slope(float *slope, int t) const {
        *slope = 0.0f;
        for (int other = first; other < end; other++) {
            if (targets.items[other].choice != targets.items[t].choice) continue;
            if (other < t) return false;
            TokenScore unused;
            *slope += score(&unused, other);
        }
        return true;
    }
};

} // namespace

static __global__ void __launch_bounds__(MAX_BLOCK_THREADS)
    loss_kernel(TokenScore *scores, bf16 *dlogits, const float *logits,
                AllowedTokens allowed_tokens, TokenTargets targets, Objective objective) {
    LogitRow row(allowed_tokens, blockIdx.x);
    Softmax softmax(row, logits, allowed_tokens.temperature);
    int first_target = targets.starts[blockIdx.x], end_target = targets.starts[blockIdx.x + 1];
    RowLoss loss = {targets,      objective,  softmax, logits + row.offset,
                    first_target, end_target, 0,       0};

    float slopes = 0.0f, bonus_weights = 0.0f;
    for (int t = first_target + threadIdx.x; t < end_target; t += blockDim.x) {
        TokenScore score;
        slopes += loss.score(&score, t);
        bonus_weights += token_bonus_weight(&targets.items[t]);
        scores[t] = score;
    }
    loss.total_slope = over_block<Sum>(slopes);
    loss.bonus_weight = over_block<Sum>(bonus_weights);

    /* Backwards, since the end of the row is the likeliest to be still in L2. */
    int last_start = (row.n_stored - 1) / block_span() * block_span();
    for (int first = last_start + first_vector(); first >= 0; first -= block_span()) {
        if (first >= row.n_stored) continue;
        Vector x = row.load(logits, first);
#pragma unroll
        for (int i = 0; i < VECTOR; i++)
            x[i] = first + i < row.n_choices ? loss.gradient(x[i], 0.0f) : 0.0f;
        row.store(dlogits, first, x);
    }

    /* Chosen tokens are computed anew, not added to: their two terms nearly cancel when p is near
     * 1, and must do so before the rounding to bf16. */
    __syncthreads();
    for (int t = first_target + threadIdx.x; t < end_target; t += blockDim.x) {
        float slope;
        if (!loss.gather_slope(&slope, t)) continue;
        size_t chosen = row.offset + targets.items[t].choice;
        dlogits[chosen] = __float2bfloat16(loss.gradient(logits[chosen], slope));
    }
}

static void score(Device *device, TokenScore *scores, Act *dlogits, const float *logits,
                  const AllowedTokens *allowed_tokens, const TokenTargets *targets,
                  const Objective *objective) {
    CudaDevice *cuda = cuda_of(device);
    if (objective)
        CUDA_RUN(cuda, loss_kernel, allowed_tokens->n_rows, softmax_threads(allowed_tokens), 0,
                 scores, bf16_of(dlogits), logits, *allowed_tokens, *targets, *objective);
    else
        CUDA_RUN(cuda, score_kernel, allowed_tokens->n_rows, softmax_threads(allowed_tokens), 0,
                 scores, logits, *allowed_tokens, *targets);
}

void cuda_install_scoring(Device *device) { device->score = score; }
