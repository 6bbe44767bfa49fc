/* sampling.cu: drawing tokens from their logits. A block takes a draw. */
#include <climits>

#include "kernels/cuda/softmax.cuh"
#include "kernels/formulas.h"

static __device__ __forceinline__ int32_t token_of(const AllowedTokens &allowed_tokens,
                                                   const LogitRow &row, int choice) {
    return row.is_free ? choice : allowed_tokens.ids[row.offset + choice];
}

/* At least gumbel_noise, which is below -log(u), and far cheaper. */
static __device__ __forceinline__ float noise_bound(uint64_t key, int32_t token) {
    constexpr float ABOVE_LN_2 = 0.6932f;
    return static_cast<float>(__clz(gumbel_bits(key, token)) + 1) * ABOVE_LN_2;
}

namespace {

/* The best of one thread's choices so far. */
struct Leader {
    const AllowedTokens &allowed_tokens;
    const LogitRow &row;
    uint64_t key;
    float coldness = coldness_of(allowed_tokens.temperature);
    float logit = -INFINITY, noise = 0.0f;
    int choice = 0;        /* which stands if the logits are not numbers */
    float bar = -INFINITY; /* the warp's best, so that its lanes seldom need the noise itself */

    __device__ __forceinline__ void consider(float other, int other_choice) {
        if (other == -INFINITY || fmaf(other, coldness, GUMBEL_MAX) < bar) return;
        float other_noise = 0.0f;
        if (allowed_tokens.temperature > 0.0f) {
            int32_t token = token_of(allowed_tokens, row, other_choice);
            if (fmaf(other, coldness, noise_bound(key, token)) < bar) return;
            other_noise = gumbel_noise(key, token);
        }
        if (!((other - logit) * coldness + other_noise > noise)) return;
        logit = other;
        noise = other_noise;
        choice = other_choice;
    }

    __device__ __forceinline__ void operator()(const Vector &x, int first) {
#pragma unroll
        for (int i = 0; i < VECTOR; i++) consider(x[i], first + i);
        bar = over_lanes<Greatest>(fmaf(logit, coldness, noise));
    }
};

} // namespace

static __global__ void __launch_bounds__(MAX_BLOCK_THREADS)
    sample_kernel(Sample *samples, const float *logits, AllowedTokens allowed_tokens,
                  const Draw *draws) {
    Draw draw = draws[blockIdx.x];
    LogitRow row(allowed_tokens, draw.row);
    Leader leader = {allowed_tokens, row, draw.key};
    Softmax softmax(row, logits, allowed_tokens.temperature, leader);

    float best = fmaxf(softmax.relative(leader.logit) + leader.noise, -INFINITY); /* never NaN */
    bool wins = best == over_block<Greatest>(best);
    int choice = over_block<Least>(wins ? leader.choice : INT_MAX);
    if (threadIdx.x == 0)
        samples[blockIdx.x] = {token_of(allowed_tokens, row, choice),
                               softmax.logprob(logits[row.offset + choice])};
}

static void sample(Device *device, Sample *samples, const float *logits,
                   const AllowedTokens *allowed_tokens, const Draw *draws, int n_draws) {
    CUDA_RUN(cuda_of(device), sample_kernel, n_draws, softmax_threads(allowed_tokens), 0, samples,
             logits, *allowed_tokens, draws);
}

void cuda_install_sampling(Device *device) { device->sample = sample; }
