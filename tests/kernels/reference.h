/* reference.h: the operations of device.h as plain loops in double precision, sharing no code with
 * any back end. All of them add to their outputs' `want`, and none touches a device. */
#ifndef TESTS_KERNELS_REFERENCE_H
#define TESTS_KERNELS_REFERENCE_H
#include "tests/kernels/tensor.h"

/* Layers */

/* y += x W', and dx += dy W. */
void reference_product(Tensor y, Tensor x, Tensor weight);
void reference_product_backward(Tensor dx, Tensor dy, Tensor weight);
/* y += scale (x A') B'. Only the shape and scale of `lora` are read. */
void reference_lora(Tensor y, Tensor x, Tensor a, Tensor b, const Lora *lora);
void reference_lora_backward(Tensor dx, Tensor da, Tensor db, Tensor dy, Tensor x, Tensor a,
                             Tensor b, const Lora *lora);

void reference_rmsnorm(Tensor y, Tensor x, Tensor weight, double eps);
void reference_rmsnorm_backward(Tensor dx, Tensor dy, Tensor x, Tensor weight, double eps);
void reference_layernorm(Tensor y, Tensor x, Tensor weight, Tensor bias, double eps);
void reference_swiglu(Tensor y, Tensor gate_up);
void reference_swiglu_backward(Tensor dgate_up, Tensor dy, Tensor gate_up);

typedef struct {
    Heads heads;
    Tensor table;
    const int32_t *positions;
    const Real *query_weight, *key_weight; /* or both NULL */
    double eps;
    int n_fixed;
} HostRope;

void reference_rope(Tensor out, Tensor qkv, const HostRope *rope);
void reference_rope_backward(Tensor dqkv, Tensor dout, Tensor qkv, const HostRope *rope);

/* Attention */

/* What one token attends to: `rows` of `source`, each of which ends with keys, then values. */
typedef struct {
    Heads heads;
    Tensor source;
    const int32_t *rows;
    int n_rows;
} Context;

/* One token's heads. `lse` may be NULL. */
void reference_attend(Real *out, Real *lse, const Real *queries, const Context *context);
void reference_tree(Tensor out, Tensor lse, Tensor qkv, const int32_t *ends, Heads heads);
void reference_tree_backward(Tensor dqkv, Tensor dout, Tensor qkv, const int32_t *ends,
                             Heads heads);

/* Gated DeltaNet */

typedef struct {
    DeltaHeads heads;
    const int32_t *parents; /* each token's predecessor, or -1 */
    double eps;
    Tensor taps, log_rates, step_bias, norm;
    Tensor dtaps, dlog_rates, dstep_bias, dnorm;
} HostDelta;

void reference_delta_conv(Tensor mixed, Tensor qkv, const HostDelta *net);
void reference_delta_conv_backward(Tensor dqkv, Tensor dmixed, Tensor qkv, const HostDelta *net);
void reference_delta_rule(Tensor out, Tensor mixed, Tensor gates, const HostDelta *net);
void reference_delta_rule_backward(Tensor dmixed, Tensor dgates, Tensor dout, Tensor mixed,
                                   Tensor gates, const HostDelta *net);
/* Forward and backward. */
void reference_gated_norm(Tensor y, Tensor dx, Tensor dgates, Tensor dy, Tensor x, Tensor gates,
                          const HostDelta *net);

/* Scoring */

/* A TokenScore as a row of a tensor. */
enum {
    SCORE_LOGPROB,
    SCORE_ENTROPY,
    SCORE_LOSS,
    SCORE_KL,
    SCORE_CLIPPED,
    SCORE_REST_LOGPROB,
    SCORE_WIDTH
};

typedef struct {
    const Real *logits;
    int n_choices;
    double temperature;
} HostRow;

/* log(sum(exp(logit / temperature))) */
double reference_log_total(const HostRow *row);
/* One target of a row. `objective` may be NULL, and then `dlogits` is not written; so may
 * `reference`, and `teachers` unless the target is distilled. */
void reference_score(Real score[SCORE_WIDTH], Real *dlogits, const HostRow *row,
                     const TokenTarget *target, const TokenScore *reference,
                     const TeacherChoice *teachers, const Objective *objective);

#endif
