/* device.h: the operations that every back end implements.
 *
 * Pointers are device memory unless marked "host"; the structs themselves are host memory. Arrays
 * are dense and row-major and start on a 16-byte boundary (arrays of indices, on their element's).
 * Widths are multiples of 8, except a vocabulary. Outputs come first and are overwritten unless
 * they "accumulate". Counts of rows are at least 1.
 *
 * Operations run in order, perhaps after they return, and allocate nothing. The first failure is
 * kept and `sync` reports it. A device belongs to one thread, but for `peek`.
 *
 * On the CPU, no result's bits depend on the thread count, and a row's forward result depends
 * neither on the finite rows beside it nor on whether attention was paged or over a tree. */
#ifndef KERNELS_DEVICE_H
#define KERNELS_DEVICE_H
#include "kernels/operands.h"
#include "kernels/queue.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { DEVICE_MESSAGE_BYTES = 512 };

/* What callers may ask of a back end, in place of its name. */
typedef struct {
    bool host_memory; /* its memory is the host's: pointers are plain, and ranks there share it */
    bool collectives; /* it sums over ranks by itself, with NCCL: see reducer.h */
    /* Defaults that keep it busy: the tokens of an inference pass and of a training micro-batch,
     * and the rows of full logits that pay for reading the head's weights once. */
    int batch_tokens, microbatch_tokens, logit_rows;
    double memory_share; /* of free memory, to plan for; the rest is the host's or the driver's */
    /* Attention takes half the queries at a time, as the chip has little shared memory. It may be
     * changed before any work. */
    bool small_tiles;
} Capabilities;

/* Each can be switched off alone, to locate a fault. None changes a result beyond rounding. */
typedef struct {
    bool fusion;        /* elementwise work is fused into the kernels beside it */
    bool pipelining;    /* attention loads its next tile while it computes */
    bool split_keys;    /* flash-decoding: a sequence's keys are divided among warps */
    bool shared_prefix; /* cascade attention: keys that sequences share are read once */
    bool graphs;        /* a decode pass is replayed as a CUDA graph */
    bool overlap;       /* the host prepares the next pass while the device works */
} Optimisations;

struct Device {
    const char *kind;      /* "cpu" or "cuda", only to print */
    char description[128]; /* the chip, and the instruction set in use */
    char uuid[33];         /* of a GPU, in hexadecimal, the same in every process; else empty */
    size_t act_bytes;      /* of one Act: 4 (fp32) or 2 (bf16) */
    Capabilities caps;
    /* A GPU opens with all of them, and the CPU with none. They may be changed before any work. */
    Optimisations uses;
    Queue queue;

    /* Memory */

    void (*close)(Device *);
    size_t (*available_bytes)(Device *);
    /* Uninitialised and aligned to 256 bytes; NULL if there is no room. */
    void *(*alloc)(Device *, size_t n_bytes);
    void (*release)(Device *, void *memory); /* accepts NULL */
    /* `host` may be reused as soon as this returns. */
    void (*upload)(Device *, void *memory, const void *host, size_t n_bytes);
    /* Waits for all earlier work. */
    void (*download)(Device *, void *host, const void *memory, size_t n_bytes);
    /* A download from any thread, of memory that no unfinished work writes. It waits for no other
     * work, and returns false if it fails. */
    bool (*peek)(Device *, void *host, const void *memory, size_t n_bytes);
    void (*zero)(Device *, void *memory, size_t n_bytes);
    /* to = from + shift. They do not overlap, and `n` is a multiple of 8. */
    void (*floats_shift)(Device *, float *to, const float *from, float shift, size_t n);
    /* Waits for all earlier work. Returns NULL, or the first failure so far. */
    const char *(*sync)(Device *);
    /* NULL if tree and paged attention can run on these heads, otherwise the reason. */
    const char *(*check_heads)(Device *, Heads heads);
    const char *(*check_delta_heads)(Device *, DeltaHeads heads); /* likewise for a DeltaNet */
    /* Operations share one private workspace. `reserve` grows it to `workspace_bytes` of a
     * workload, and returns false if there is no room. Calls beyond all workloads are bugs. */
    size_t (*workspace_bytes)(Device *, const Workload *workload);
    bool (*reserve)(Device *, const Workload *workload);

    /* Products */

    /* The size that `matrix->data` must have. */
    size_t (*matrix_bytes)(Device *, const Matrix *matrix);
    /* Stores `host` [n_rows, n_in], which need not be aligned, as rows from `first_row` on. The
     * caller zeroes `matrix->data` before the first call. */
    void (*matrix_fill)(Device *, const Matrix *matrix, const void *host, Dtype host_dtype,
                        int first_row, int n_rows);
    /* Overwrites a matrix that has been filled, from `values` [n_out, n_in]. */
    void (*matrix_pack)(Device *, const Matrix *matrix, const float *values);
    /* The size that `lora->packed` must have. */
    size_t (*lora_packed_bytes)(Device *, const Lora *lora);
    /* Rewrites `lora->packed` from `a` and `b`; needed after every change to them. */
    void (*lora_pack)(Device *, const Lora *lora);
    /* y [n, n_out] = x W' + bias + scale (x A') B' + residual. `lora` and `residual` may be NULL,
     * and `y` may be `residual`. With a LoRA, `lora_hidden` [n, lora_hidden_width] keeps x A' for
     * the backward pass in a form of the back end's own. */
    void (*linear_forward)(Device *, Act *y, Act *lora_hidden, const Act *x, const Act *residual,
                           const Linear *linear, const Lora *lora, int n);
    /* `dx` [n, n_in] may be NULL. `da` and `db`, shaped as the LoRA's `a` and `b`, accumulate. */
    void (*linear_backward)(Device *, Act *dx, float *da, float *db, const Act *dy, const Act *x,
                            const Act *lora_hidden, const Linear *linear, const Lora *lora, int n);
    /* y [n, n_in] = rows `ids` of `table`, added to `y` if `accumulate`. */
    void (*embedding_forward)(Device *, Act *y, const Matrix *table, const int32_t *ids, int n,
                              bool accumulate);

    /* Weights' gradients, which all accumulate. On CUDA, the two that pick rows by token id add in
     * no fixed order. */

    /* dweight [n_out, n_in] += dy' x. Only the shape of `weight` is read. */
    void (*matrix_gradient)(Device *, float *dweight, const Act *dy, const Act *x,
                            const Matrix *weight, int n);
    /* dbias [width] += the sum of the rows of `dy`. */
    void (*bias_gradient)(Device *, float *dbias, const Act *dy, int n, int width);
    /* dweight += dy x / sqrt(mean(x^2) + eps), over all the vectors. */
    void (*rmsnorm_gradient)(Device *, float *dweight, const Act *dy, const Act *x,
                             const Norm *norm, Strided vectors);
    /* Row ids[i] of `dtable` [.., width] += dy[i]. */
    void (*embedding_gradient)(Device *, float *dtable, const Act *dy, const int32_t *ids, int n,
                               int width);
    /* dhead [n_out, n_in] += dlogits' hidden, in the rows that may be chosen; see head_forward. */
    void (*head_gradient)(Device *, float *dhead, const Act *dlogits, const Act *hidden,
                          const Matrix *head, const AllowedTokens *allowed_tokens);

    /* Rows */

    /* y = weight x / sqrt(mean(x^2) + eps). `y` may be `x`. */
    void (*rmsnorm_forward)(Device *, Act *y, const Act *x, const Norm *norm, int n);
    /* `dx` accumulates. */
    void (*rmsnorm_backward)(Device *, Act *dx, const Act *dy, const Act *x, const Norm *norm,
                             int n);
    /* y = weight (x - mean) / sqrt(variance + eps) + bias. `y` may be `x`. */
    void (*layernorm_forward)(Device *, Act *y, const Act *x, const Norm *norm, int n);
    /* y [n, width] = silu(gate) up, where a row of `gate_up` [n, 2 width] is gate, then up. */
    void (*swiglu_forward)(Device *, Act *y, const Act *gate_up, int n, int width);
    void (*swiglu_backward)(Device *, Act *dgate_up, const Act *dy, const Act *gate_up, int n,
                            int width);
    /* x [n, width] = x (1 + erf(x / sqrt 2)) / 2, in place. */
    void (*gelu_forward)(Device *, Act *x, int n, int width);
    /* out = qkv with each query and key head normed (if the Rope has norms) and rotated, and the
     * values unchanged. Both are [n, heads_qkv_width], and `out` may be `qkv`. */
    void (*rope_forward)(Device *, Act *out, const Act *qkv, const int32_t *positions,
                         const Rope *rope, int n);
    /* Turns the gradient of `out` into that of `qkv`, in place. Reads `qkv` only with norms. */
    void (*rope_backward)(Device *, Act *dqkv, const Act *qkv, const int32_t *positions,
                          const Rope *rope, int n);
    /* y[i] = x[rows[i]] for i < n. */
    void (*gather_forward)(Device *, Act *y, const Act *x, const int32_t *rows, int n, int width);
    /* dx[rows[i]] accumulates dy[i]. `rows` ascends and may repeat. */
    void (*gather_backward)(Device *, Act *dx, const Act *dy, const int32_t *rows, int n,
                            int width);
    /* y[s] = the mean of span s's rows of `x`, scaled to unit length. */
    void (*pool_forward)(Device *, float *y, const Act *x, const Spans *spans, int width);

    /* Attention. `qkv` is [n, heads_qkv_width] and `out` is [n, heads_query_width]. Scores are
     * scaled by 1 / sqrt(dim). Query head h reads KV head h / (n_query / n_kv). */

    /* Tokens are a forest in depth-first order: i attends to j when j <= i < ends[j].
     * `lse` [n, n_query] gets the natural log of each softmax's denominator. */
    void (*tree_attention_forward)(Device *, Act *out, float *lse, const Act *qkv,
                                   const int32_t *ends, Heads heads, int n);
    void (*tree_attention_backward)(Device *, Act *dqkv, const Act *dout, const Act *out,
                                    const float *lse, const Act *qkv, const int32_t *ends,
                                    Heads heads, int n);
    /* `kv` is one layer's pages, [n_pages, heads_kv_width]. A page holds one token's keys, then
     * its values. Token i goes to pages[i], or nowhere if that is negative. */
    void (*kv_store)(Device *, Act *kv, const Act *qkv, const int32_t *pages, Heads heads, int n);
    /* Reads queries from `qkv`, and all keys and values from `kv`. */
    void (*paged_attention)(Device *, Act *out, const Act *qkv, const Act *kv,
                            const PagedBatch *batch, Heads heads);
    /* Each token attends to its whole span, as in an encoder. Spans tile the tokens. Any head
     * size that is a multiple of 8, up to 128. */
    void (*span_attention)(Device *, Act *out, const Act *qkv, const Spans *spans, Heads heads);

    /* Gated attention. A row of `projected` is one of `qkv` in which each query head is followed by
     * its gate. `gates` is [n, heads_query_width]. */

    /* Copies `qkv` and `gates` into `projected` if it `joins`, and otherwise out of it. */
    void (*move_query_gates)(Device *, Act *projected, Act *qkv, Act *gates, Heads heads, int n,
                             bool joins);
    /* y [n, width] = x sigmoid(gates). Going back, `dx` may be `dy`. */
    void (*sigmoid_gate_forward)(Device *, Act *y, const Act *x, const Act *gates, int n,
                                 int width);
    void (*sigmoid_gate_backward)(Device *, Act *dx, Act *dgates, const Act *dy, const Act *x,
                                  const Act *gates, int n, int width);

    /* Gated DeltaNet. The backward passes are for trees. */

    /* mixed = silu(the causal convolution of `qkv`), with each query and key head then divided by
     * sqrt(its squared length + 1e-6), and queries by sqrt(key_dim). Chunks write their slots of
     * `tails`, unless that is NULL. */
    void (*delta_conv_forward)(Device *, Act *mixed, Act *tails, const Act *qkv,
                               const DeltaNet *net, const Recurrence *recurrence);
    /* It leaves junk in `dmixed`. */
    void (*delta_conv_backward)(Device *, Act *dqkv, Act *dmixed, const Act *qkv,
                                const DeltaNet *net, const Recurrence *recurrence);
    /* For each token and value head, with beta = sigmoid(b) and g = -exp(log_rate) softplus(a +
     * step_bias): S = e^g S, then S += k (beta (v - S' k))', and out [n, value width] = S' q. */
    void (*delta_rule_forward)(Device *, Act *out, float *states, const Act *mixed,
                               const Act *gates, const DeltaNet *net, const Recurrence *recurrence);
    /* Writes all of `dgates` but z. `states` is scratch. */
    void (*delta_rule_backward)(Device *, Act *dmixed, Act *dgates, float *states, const Act *dout,
                                const Act *mixed, const Act *gates, const DeltaNet *net,
                                const Recurrence *recurrence);
    /* y [n, value width] = rmsnorm(x) silu(z), head by head. */
    void (*gated_norm_forward)(Device *, Act *y, const Act *x, const Act *gates,
                               const DeltaNet *net, int n);
    /* Turns `dx` from the gradient of y into that of x, and writes z of `dgates`. */
    void (*gated_norm_backward)(Device *, Act *dx, Act *dgates, const Act *x, const Act *gates,
                                const DeltaNet *net, int n);

    /* Several of the above in fewer kernels, for ranks up to FUSED_MAX_RANK. Only a device that
     * opens with `uses.fusion` has them, so call them through fused.h. */

    /* normed = rmsnorm_forward(x), and y = linear_forward(normed). */
    void (*normed_linear_forward)(Device *, Act *y, Act *normed, const Act *x, const Norm *norm,
                                  const Projection *projection, int n);
    /* rope_forward in place, then kv_store. The keys that it leaves in `qkv` are junk. */
    void (*rope_store)(Device *, Act *kv, Act *qkv, const int32_t *positions, const int32_t *pages,
                       const Rope *rope, int n);
    /* `y` may be `x`. If it is NULL, only `inner` and gate_up's `lora_hidden` are computed. */
    void (*mlp_forward)(Device *, Act *y, const Act *x, const Mlp *mlp, int n);
    /* Turns `dx` from the gradient of y into that of x. It needs both LoRAs, whose `da` and `db`
     * accumulate. */
    void (*mlp_backward)(Device *, Act *dx, const Act *x, const Mlp *mlp, int n);

    /* Choosing and scoring tokens. `logits` and `dlogits` are laid out as AllowedTokens says. */

    /* The products of `hidden` [n_rows, n_in] with the rows of `head` that each row may choose. */
    void (*head_forward)(Device *, float *logits, const Act *hidden, const Matrix *head,
                         const AllowedTokens *allowed_tokens);
    void (*head_backward)(Device *, Act *dhidden, const Act *dlogits, const Matrix *head,
                          const AllowedTokens *allowed_tokens);
    /* samples[i] maximises logit / temperature + gumbel_noise(key, token id) over the tokens that
     * draw i keeps, the first on ties. Top-k keeps a token if fewer than k have greater logits.
     * Top-p then keeps it if those hold at most p of the probability that top-k left. The
     * log-probability comes before both, and on the CPU has the bits that `score` gives. At
     * temperature 0 there is no noise, and the log-probability is that at temperature 1. */
    void (*sample)(Device *, Sample *samples, const float *logits,
                   const AllowedTokens *allowed_tokens, const Draw *draws, int n_draws);
    /* Each request gets count_listed tokens with their log-probabilities, as `sample` defines
     * those: a constrained row's in its own order, or a free row's likeliest, the first on ties, by
     * ascending id. */
    void (*top_logprobs)(Device *, Sample *listed, const float *logits,
                         const AllowedTokens *allowed_tokens, const TeacherRequest *requests,
                         int n_requests);
    /* Writes scores[t] for each target t of the rows. With an objective, `dlogits` gets the
     * gradient of objective->scale times the sum of their weighted losses. Without one, `dlogits`
     * is NULL and only log-probability and entropy are non-zero. */
    void (*score)(Device *, TokenScore *scores, Act *dlogits, const float *logits,
                  const AllowedTokens *allowed_tokens, const TokenTargets *targets,
                  const Objective *objective);
    /* Turns both arms' rewards into baselines, credits and advantages; see Outcomes. */
    void (*advantages)(Device *, GroupCredit *groups, EpisodeCredit *episodes,
                       float *turn_advantages, const Outcomes *outcomes);

    /* Optimiser */

    /* *norm = the Euclidean length of `grads`; not finite if any of them is not. */
    void (*grad_norm)(Device *, float *norm, const float *grads, size_t n);
    /* One adamw_update of each parameter, on gradients times clip_factor(*norm). If *norm is not
     * finite, parameters and moments stay as they are. */
    void (*adamw)(Device *, float *params, float *moment1, float *moment2, const float *grads,
                  const float *norm, const AdamW *options, size_t n);
};

typedef struct {
    int n_threads;   /* 0 takes OpenMP's default */
    const char *isa; /* "avx512", "avx2", "neon", "portable", or "auto" for the best there is */
    /* Stores every Matrix as bf16, and rounds to bf16 what is multiplied in linears and in the head
     * on free rows. Sums and Acts stay fp32. It needs "avx512", on a chip with AVX-512 BF16. */
    bool bf16;
} CpuOptions;

/* Each returns NULL and fills `why` if it cannot open the device. */

Device *cpu_device_open(CpuOptions options, char why[DEVICE_MESSAGE_BYTES]);
/* Fails in a build without CUDA, and on a machine without a driver, a GPU or cuBLAS. */
Device *cuda_device_open(int index, char why[DEVICE_MESSAGE_BYTES]);
/* A CUDA device with this much free, for a plan alone. It needs no GPU and no toolkit. NULL if the
 * host has no memory. */
Device *cuda_device_for_planning(size_t free_bytes);
/* The GPUs that this process sees; 0 if there is no driver or the build has no CUDA. */
int cuda_device_count(void);
/* Answers with the name and version of the cuBLAS that a job would load, or fails and answers why.
 * Needs no GPU. */
bool cublas_version(char answer[DEVICE_MESSAGE_BYTES]);

/* A machine's roofline, as measured. */
typedef struct {
    double flops_per_s, bytes_per_s;
} Ceilings;

/* For a CPU device's threads, by none of its kernels: multiply-adds on registers, with the chip's
 * best instructions for the device's precision, and reads of an array that no cache holds. Takes
 * about a second. Returns false if there is no memory for the array. */
bool cpu_measure_ceilings(Ceilings *out, Device *device);

/* The element `n_elements` after `acts`. */
static inline Act *act_at(const Device *device, const Act *acts, size_t n_elements) {
    return (Act *)((const char *)acts + n_elements * device->act_bytes);
}

#ifdef __cplusplus
}
#endif
#endif
