/* sampling.cu: drawing tokens from their logits, by the method of kernels/cpu/vector/sampling.c. A
 * block takes a draw. It reads the row once, unless the draw has top-k or top-p. */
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
struct Argmax {
    const AllowedTokens &allowed_tokens;
    const LogitRow &row;
    const Draw &draw;
    float cutoff; /* only logits above it count */
    float inverse_temperature = inverse_temperature_of(draw.temperature);
    float logit = -INFINITY, noise = 0.0f;
    int choice = 0;        /* which stands if the logits are not numbers */
    float bar = -INFINITY; /* the warp's best, so that its lanes seldom need the noise itself */

    __device__ __forceinline__ void consider(float other, int other_choice) {
        if (other <= cutoff || fmaf(other, inverse_temperature, GUMBEL_MAX) < bar) return;
        float other_noise = 0.0f;
        if (draw.temperature > 0.0f) {
            int32_t token = token_of(allowed_tokens, row, other_choice);
            if (fmaf(other, inverse_temperature, noise_bound(draw.key, token)) < bar) return;
            other_noise = gumbel_noise(draw.key, token);
        }
        if (!((other - logit) * inverse_temperature + other_noise > noise)) return;
        logit = other;
        noise = other_noise;
        choice = other_choice;
    }

    __device__ __forceinline__ void operator()(const Vector &x, int first) {
#pragma unroll
        for (int i = 0; i < VECTOR; i++) consider(x[i], first + i);
        bar = over_lanes<Greatest>(fmaf(logit, inverse_temperature, noise));
    }

    /* The whole block calls this, and gets the best of all its threads' choices. */
    __device__ __forceinline__ int winner(const Softmax &softmax) const {
        float best = fmaxf(softmax.relative(logit) + noise, -INFINITY); /* never NaN */
        bool wins = best == over_block<Greatest>(best);
        return over_block<Least>(wins ? choice : INT_MAX);
    }
};

/* Further passes over a row. The whole block calls each, and all its threads get the same result.
 */
struct Truncation {
    const AllowedTokens &allowed_tokens;
    const LogitRow &row;
    const Draw &draw;
    const Softmax &softmax;
    const float *logits;

    __device__ __forceinline__ int draw_above(float cutoff) const {
        Argmax argmax = {allowed_tokens, row, draw, cutoff};
        for (int start = 0; start < row.n_choices; start += block_span())
            argmax(row.load(logits, start + first_vector()), start + first_vector());
        return argmax.winner(softmax);
    }

    template <typename Weight>
    __device__ __forceinline__ auto sum_above(float cutoff, Weight weight) const {
        decltype(weight(cutoff)) sum = 0;
        for (int first = first_vector(); first < row.n_choices; first += block_span()) {
            Vector x = row.load(logits, first);
#pragma unroll
            for (int i = 0; i < VECTOR; i++)
                if (x[i] > cutoff) sum += weight(x[i]);
        }
        return over_block<Sum>(sum);
    }

    __device__ __forceinline__ float mass_above(float cutoff) const {
        return sum_above(cutoff, [&](float logit) { return expf(softmax.relative(logit)); });
    }

    /* The logits above it are the k greatest, and those that tie with them. */
    __device__ __forceinline__ float top_k_cutoff() const {
        uint32_t rank = 0;
        for (int bit = 31, count = 0; bit >= 0 && count != draw.top_k; bit--) {
            count = sum_above(float_of_rank(rank | 1U << bit), [](float) { return 1; });
            if (count >= draw.top_k) rank |= 1U << bit;
        }
        return fmaxf(float_of_rank(rank), -INFINITY); /* never NaN */
    }

    /* The winner among the tokens that are kept, given that among all. */
    __device__ __forceinline__ int redraw(int choice) const {
        const float *own = logits + row.offset;
        float cutoff = has_top_k(&draw, row.n_choices) ? top_k_cutoff() : -INFINITY;
        if (own[choice] <= cutoff) choice = draw_above(cutoff);
        if (!has_top_p(&draw)) return choice;
        float limit = draw.top_p * mass_above(cutoff);
        while (mass_above(own[choice]) > limit) choice = draw_above(own[choice]);
        return choice;
    }
};

} // namespace

static __global__ void __launch_bounds__(MAX_BLOCK_THREADS)
    sample_kernel(Sample *samples, const float *logits, AllowedTokens allowed_tokens,
                  const Draw *draws) {
    Draw draw = draws[blockIdx.x];
    LogitRow row(allowed_tokens, draw.row);
    Argmax argmax = {allowed_tokens, row, draw, -INFINITY};
    Softmax softmax(row, logits, draw.temperature, argmax);
    int choice = argmax.winner(softmax);
    if (draw.temperature > 0.0f && isfinite(softmax.log_sum))
        choice = Truncation{allowed_tokens, row, draw, softmax, logits}.redraw(choice);
    if (threadIdx.x == 0)
        samples[blockIdx.x] = {token_of(allowed_tokens, row, choice),
                               softmax.logprob(logits[row.offset + choice])};
}

static void sample(Device *device, Sample *samples, const float *logits,
                   const AllowedTokens *allowed_tokens, const Draw *draws, int n_draws) {
    CUDA_RUN(cuda_of(device), sample_kernel, n_draws, softmax_threads(allowed_tokens), 0, samples,
             logits, *allowed_tokens, draws);
}

/* Orders a row's choices: the likelier is greater, and so is the first on ties. It is never 0. */
static __device__ __forceinline__ uint64_t standing_of(float logit, int choice) {
    uint32_t bits = __float_as_uint(logit == 0.0f ? 0.0f : logit); /* -0 ties with 0 */
    uint32_t rank = bits >> 31 ? ~bits : bits | 0x80000000U;
    return uint64_t{rank} << 32 | ~static_cast<uint32_t>(choice);
}

/* The greatest standing below `limit` among this thread's choices, or 0. */
static __device__ __forceinline__ uint64_t best_below(const LogitRow &row, const float *logits,
                                                      uint64_t limit) {
    uint64_t best = 0;
    for (int first = first_vector(); first < row.n_choices; first += block_span()) {
        Vector x = row.load(logits, first);
#pragma unroll
        for (int i = 0; i < VECTOR; i++) {
            uint64_t standing = standing_of(x[i], first + i);
            if (first + i < row.n_choices && standing < limit) best = Greatest::of(best, standing);
        }
    }
    return best;
}

/* A block takes a request. A free row's likeliest are found by a tournament: each thread enters its
 * best choice, and only a round's winner reads its share again. Lane i keeps round i's choice. */
static __global__ void __launch_bounds__(MAX_BLOCK_THREADS)
    top_logprobs_kernel(Sample *listed, const float *logits, AllowedTokens allowed_tokens,
                        const TeacherRequest *requests) {
    static_assert(TEACHER_TOP_K <= WARP_LANES, "one warp sorts the choices");
    TeacherRequest request = requests[blockIdx.x];
    LogitRow row(allowed_tokens, request.row);
    Softmax softmax(row, logits, request.temperature);
    auto write = [&](int place, int choice) {
        listed[request.first + place] = {token_of(allowed_tokens, row, choice),
                                         softmax.logprob(logits[row.offset + choice])};
    };
    if (!row.is_free) {
        for (int i = threadIdx.x; i < row.n_choices; i += blockDim.x) write(i, i);
        return;
    }

    int n = count_listed(0, row.n_choices), thread = threadIdx.x, choice = INT_MAX;
    uint64_t entry = UINT64_MAX, winner = UINT64_MAX;
    for (int round = 0; round < n; round++) {
        if (entry == winner) entry = best_below(row, logits, winner);
        winner = over_block<Greatest>(entry);
        if (thread == round) choice = static_cast<int>(~static_cast<uint32_t>(winner));
    }
    if (thread >= WARP_LANES) return;
    int place = 0;
    for (int lane = 0; lane < n; lane++) place += __shfl_sync(0xffffffffU, choice, lane) < choice;
    if (thread < n) write(place, choice);
}

static void top_logprobs(Device *device, Sample *listed, const float *logits,
                         const AllowedTokens *allowed_tokens, const TeacherRequest *requests,
                         int n_requests) {
    CUDA_RUN(cuda_of(device), top_logprobs_kernel, n_requests, softmax_threads(allowed_tokens), 0,
             listed, logits, *allowed_tokens, requests);
}

void cuda_install_sampling(Device *device) {
    device->sample = sample;
    device->top_logprobs = top_logprobs;
}
