/* scoring.cu: the log-probabilities of given tokens, their loss and its gradient. A block takes a
 * row of logits and reads it once, and again only for each teacher's bucket and to write its
 * gradient. */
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
        scores[t] = {softmax.logprob(logit), softmax.entropy, 0.0f, 0.0f, 0.0f, 0.0f};
    }
}

namespace {

/* Walks a teacher's listed choices in step with a row's, from `first_choice` on. */
struct TeacherCursor {
    const TeacherChoice *teachers;
    int next, end;

    __device__ __forceinline__ TeacherCursor(const TeacherChoice *all, const Teacher &teacher,
                                             int first_choice)
        : teachers(all), next(teacher.first), end(teacher.first + teacher.n_listed) {
        for (int above = end; next < above;) {
            int middle = (next + above) / 2;
            if (teachers[middle].choice < first_choice)
                next = middle + 1;
            else
                above = middle;
        }
    }

    /* Null if the choice is in the bucket. */
    __device__ __forceinline__ const TeacherChoice *take(int choice) {
        return next < end && teachers[next].choice == choice ? &teachers[next++] : nullptr;
    }
};

/* A row without the choices that a teacher lists. */
struct BucketRow {
    const LogitRow &row;
    const TeacherChoice *teachers;
    const Teacher &teacher;
    int n_choices = row.n_choices;

    __device__ __forceinline__ Vector load(const float *logits, int first) const {
        Vector x = row.load(logits, first);
        TeacherCursor cursor(teachers, teacher, first);
#pragma unroll
        for (int i = 0; i < VECTOR; i++)
            if (cursor.take(first + i)) x[i] = -INFINITY;
        return x;
    }
};

/* The loss of one row's targets. With p = softmax(z), H its entropy, s_t the weighted slope of
 * target t and W the sum of their token_bonus_weight,
 *
 *     dloss / dz_j = p_j (W entropy_weight (log p_j + H) - sum of all s_t)
 *                    + the sum of s_t over the targets that chose j
 *                    + the sum of s_t q_tj over the distilled targets, with q_t the soft labels. */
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
        out->rest_logprob = 0.0f;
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
            if (targets.items[other].loss != LOSS_DISTILLATION) *slope += score(&unused, other);
        }
        return true;
    }

    /* The sums of s_t q_tj for the N choices from `first_choice` on, whose logits are `x`. */
    template <int N>
    __device__ __forceinline__ Floats<N> soft_slopes(const TokenScore *scores, const Floats<N> &x,
                                                     int first_choice) const {
        Floats<N> sums = {};
        for (int t = first; t < end; t++) {
            const TokenTarget &target = targets.items[t];
            if (target.loss != LOSS_DISTILLATION) continue;
            TeacherCursor cursor(targets.teachers, target.teacher, first_choice);
            float shift = target.teacher.rest_logprob - scores[t].rest_logprob;
#pragma unroll
            for (int i = 0; i < N; i++) {
                const TeacherChoice *listed = cursor.take(first_choice + i);
                sums[i] -=
                    target.weight * expf(listed ? listed->logprob : softmax.logprob(x[i]) + shift);
            }
        }
        return sums;
    }
};

} // namespace

/* Completes a distilled target's score. The whole block calls this. The bucket has a softmax of its
 * own, since 1 less the listed choices' probability may be all rounding. */
static __device__ __forceinline__ void distil(TokenScore *score, const float *logits,
                                              const LogitRow &row, const Softmax &softmax,
                                              float temperature, const TeacherChoice *teachers,
                                              const Teacher &teacher) {
    float rest_logprob = 0.0f, sum = 0.0f;
    if (teacher.n_listed < row.n_choices) {
        Softmax bucket(BucketRow{row, teachers, teacher}, logits, temperature);
        rest_logprob = softmax.logprob(bucket.top) + bucket.log_sum;
    }
    for (int i = threadIdx.x; i < teacher.n_listed; i += blockDim.x) {
        TeacherChoice listed = teachers[teacher.first + i];
        sum +=
            distillation_term(listed.logprob, softmax.logprob(logits[row.offset + listed.choice]));
    }
    sum = over_block<Sum>(sum);
    if (threadIdx.x != 0) return;
    score->loss = sum + distillation_term(teacher.rest_logprob, rest_logprob);
    score->rest_logprob = rest_logprob;
}

template <bool HAS_TEACHERS>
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
    if constexpr (HAS_TEACHERS) {
        for (int t = first_target; t < end_target; t++)
            if (targets.items[t].loss == LOSS_DISTILLATION)
                distil(&scores[t], logits, row, softmax, allowed_tokens.temperature,
                       targets.teachers, targets.items[t].teacher);
        __syncthreads(); /* every bucket's log-probability has landed */
    }

    /* Backwards, since the end of the row is the likeliest to be still in L2. */
    int last_start = (row.n_stored - 1) / block_span() * block_span();
    for (int first = last_start + first_vector(); first >= 0; first -= block_span()) {
        if (first >= row.n_stored) continue;
        Vector x = row.load(logits, first), soft = {};
        if constexpr (HAS_TEACHERS) soft = loss.soft_slopes(scores, x, first);
#pragma unroll
        for (int i = 0; i < VECTOR; i++)
            x[i] = first + i < row.n_choices ? loss.gradient(x[i], soft[i]) : 0.0f;
        row.store(dlogits, first, x);
    }

    /* Chosen tokens are computed anew, not added to: their two terms nearly cancel when p is near
     * 1, and must do so before the rounding to bf16. */
    __syncthreads();
    for (int t = first_target + threadIdx.x; t < end_target; t += blockDim.x) {
        float slope;
        if (!loss.gather_slope(&slope, t)) continue;
        size_t chosen = row.offset + targets.items[t].choice;
        if constexpr (HAS_TEACHERS)
            slope +=
                loss.soft_slopes(scores, Floats<1>{{logits[chosen]}}, targets.items[t].choice)[0];
        dlogits[chosen] = __float2bfloat16(loss.gradient(logits[chosen], slope));
    }
}

static void score(Device *device, TokenScore *scores, Act *dlogits, const float *logits,
                  const AllowedTokens *allowed_tokens, const TokenTargets *targets,
                  const Objective *objective) {
    CudaDevice *cuda = cuda_of(device);
    if (objective && targets->teachers)
        CUDA_RUN(cuda, loss_kernel<true>, allowed_tokens->n_rows, softmax_threads(allowed_tokens),
                 0, scores, bf16_of(dlogits), logits, *allowed_tokens, *targets, *objective);
    else if (objective)
        CUDA_RUN(cuda, loss_kernel<false>, allowed_tokens->n_rows, softmax_threads(allowed_tokens),
                 0, scores, bf16_of(dlogits), logits, *allowed_tokens, *targets, *objective);
    else
        CUDA_RUN(cuda, score_kernel, allowed_tokens->n_rows, softmax_threads(allowed_tokens), 0,
                 scores, logits, *allowed_tokens, *targets);
}

void cuda_install_scoring(Device *device) { device->score = score; }
