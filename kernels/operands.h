/* operands.h: the shapes and batches that device operations take. Pointers are device memory. */
#ifndef KERNELS_OPERANDS_H
#define KERNELS_OPERANDS_H
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Marks a small function that both host code and CUDA kernels call. */
#ifdef __CUDACC__
#define KERNEL_INLINE static inline __host__ __device__
#else
#define KERNEL_INLINE static inline
#endif

KERNEL_INLINE int round_up(int n, int multiple) { return (n + multiple - 1) / multiple * multiple; }

/* An activation in the device's own precision. Sums are always fp32. */
typedef struct Act Act;

typedef enum { DTYPE_F32, DTYPE_F16, DTYPE_BF16 } Dtype;

enum { FOLD_COLUMNS = 64 };

/* Weights [n_out, n_in] in the back end's own layout. `dtype` is the checkpoint's: the CPU
 * keeps its values exactly, unless it is opened for bf16, and CUDA rounds them to bf16. */
typedef struct {
    int n_out, n_in;
    Dtype dtype;
    void *data;
    /* A back end may keep FOLD_COLUMNS of scratch after each row, and put a LoRA's B there, so that
     * one product makes both terms. Only for a Linear with no bias, whose LoRA has one part. */
    bool folds;
} Matrix;

typedef struct {
    Matrix weight;
    const float *bias; /* [n_out], or NULL */
} Linear;

enum { LORA_MAX_PARTS = 3, LORA_MAX_RANK = 256 };

/* The adapters of one Linear. A fused Linear (QKV, gate and up) has one part for each projection:
 * part p has rows [p rank, (p + 1) rank) of `a`, and the next part_widths[p] rows of `b`. */
typedef struct {
    int n_in, n_out, rank, n_parts;
    int part_widths[LORA_MAX_PARTS]; /* they sum to n_out */
    float scale;
    float *a;     /* [n_parts rank, n_in] */
    float *b;     /* [n_out, rank] */
    void *packed; /* the back end's working copy of both */
} Lora;

KERNEL_INLINE int lora_hidden_width(const Lora *lora) {
    return lora->n_parts * round_up(lora->rank, 16);
}

typedef struct {
    const float *weight, *bias; /* [width]; only LayerNorm has a bias */
    int width;
    float eps;
} Norm;

/* `n` rows, `stride` elements apart, each of which begins with `n_vectors` vectors of one width. */
typedef struct {
    int n, n_vectors, stride;
} Strided;

/* A Linear in one pass. The fields are as in linear_forward and linear_backward. */
typedef struct {
    const Linear *linear;
    const Lora *lora; /* may be NULL */
    Act *lora_hidden;
    float *da, *db;
    float *dweight; /* [n_out, n_in], and then the bias's; NULL if the Linear is frozen */
} Projection;

enum { FUSED_MAX_RANK = 32 };

/* y = x + down(swiglu(gate_up(rmsnorm(x)))). Neither Linear has a bias, down folds, and both LoRAs
 * have one rank. The backward pass reads `inner` and both `lora_hidden`s as the forward pass left
 * them, in the back end's own layout. The other arrays are scratch; the gradients serve only
 * backward. */
typedef struct {
    const Norm *norm;
    float *dnorm; /* of its weight; NULL if that is frozen */
    Projection gate_up, down;
    Act *normed, *dnormed; /* [n, norm->width] */
    Act *inner, *dinner;   /* [n, gate_up's n_out] */
    Act *gated, *dgated;   /* [n, down's n_in]; `gated` has room for FOLD_COLUMNS more */
} Mlp;

/* A row of `qkv` is the query heads, then the key heads, then the value heads. */
typedef struct {
    int n_query, n_kv, dim;
} Heads;

KERNEL_INLINE int heads_query_width(Heads heads) { return heads.n_query * heads.dim; }
KERNEL_INLINE int heads_kv_width(Heads heads) { return 2 * heads.n_kv * heads.dim; }
KERNEL_INLINE int heads_qkv_width(Heads heads) {
    return heads_query_width(heads) + heads_kv_width(heads);
}

/* With r = dim - n_fixed, elements i and i + r / 2 of a head, (a, b), become (a cos - b sin, b cos
 * + a sin). */
typedef struct {
    Heads heads;
    int n_fixed;               /* the last elements of a head, which do not turn; a multiple of 8 */
    const float *table;        /* [n_positions, r]: r / 2 cosines, then as many sines */
    const float *query_weight; /* [dim], of an RMSNorm over each query head; or NULL */
    const float *key_weight;   /* likewise; both are set or neither */
    float eps;
} Rope;

enum { SHARED_PREFIX_MEMBERS = 8, SHARED_PREFIX_LEVELS = 4 };

/* The queries whose outputs fit in the registers of one warp of a GPU. */
#define WARP_QUERIES(dim) ((dim) > 128 ? 16 : 32)

/* KV pages that some decoding sequences all have, which cascade attention reads once for all.
 *
 * A sequence's prefixes cut its pages into runs, none empty, at levels 0, 1 and so on, below
 * SHARED_PREFIX_LEVELS. It is alone in the last of them, and in no other. Several members have at
 * most WARP_QUERIES query heads to a KV head between them. */
typedef struct {
    int32_t first_page, n_keys; /* a range of the batch's `pages` */
    int32_t level, n_members;
    int32_t members[SHARED_PREFIX_MEMBERS];
} SharedPrefix;

/* Sequence s has queries [query_starts[s], query_starts[s + 1]) of the batch, and its tokens so
 * far, those included, are in pages[page_starts[s] .. page_starts[s + 1]) in order. Its queries
 * are its last tokens, and each attends to itself and what came before.
 *
 * What CUDA launches depends on the three counts, the addresses and the heads, and never on what
 * the arrays hold. So a recorded pass can be replayed on new contents at the same addresses. */
typedef struct {
    int n_sequences;
    int n_decode;  /* the first n_decode sequences have one query each; the others, one or more */
    int n_queries; /* of all sequences */
    int max_keys;  /* of any one; CUDA does not read it */
    const int32_t *query_starts, *page_starts, *pages;
    /* [2 n_decode]: each sequence's last in turn, then the shared ones, then some with no members.
     * It may be NULL, and only a back end that has `uses.shared_prefix` reads it. */
    const SharedPrefix *prefixes;
} PagedBatch;

/* Gated DeltaNet. A row of `qkv` or `mixed` is the query heads, as many key heads, then the value
 * heads. Value head h reads query and key head h / (n_value / n_key). */
typedef struct {
    int n_key, n_value, key_dim, value_dim;
} DeltaHeads;

KERNEL_INLINE int delta_key_width(DeltaHeads heads) { return heads.n_key * heads.key_dim; }
KERNEL_INLINE int delta_value_width(DeltaHeads heads) { return heads.n_value * heads.value_dim; }
KERNEL_INLINE int delta_qkv_width(DeltaHeads heads) {
    return 2 * delta_key_width(heads) + delta_value_width(heads);
}

/* A row of `gates` is z, as wide as the values, then b and then a, which have an element for each
 * value head and are each padded. */
KERNEL_INLINE int delta_b_column(DeltaHeads heads) { return delta_value_width(heads); }
KERNEL_INLINE int delta_a_column(DeltaHeads heads) {
    return delta_b_column(heads) + round_up(heads.n_value, 8);
}
KERNEL_INLINE int delta_gates_width(DeltaHeads heads) {
    return delta_a_column(heads) + round_up(heads.n_value, 8);
}

/* The floats in a slot of `states`, which are in the back end's own layout. */
KERNEL_INLINE size_t delta_state_size(DeltaHeads heads) {
    return (size_t)heads.key_dim * (size_t)delta_value_width(heads);
}

enum { CONV_TAPS = 4, CONV_HISTORY = CONV_TAPS - 1 };

typedef struct {
    DeltaHeads heads;
    const float *taps;                  /* [qkv width, CONV_TAPS]; the last is the token's own */
    const float *log_rates, *step_bias; /* [n_value] */
    Norm norm;                          /* over each value head */
    /* Their gradients, which accumulate, and are padded to a multiple of 8. All NULL if frozen. */
    float *dtaps, *dlog_rates, *dstep_bias, *dnorm;
} DeltaNet;

enum { CHUNK_TOKENS = 64, NO_SLOT = -1, CARRIED = -2, NO_ROW = -1 };

/* From 1 to CHUNK_TOKENS consecutive tokens, each of which follows the one before. */
typedef struct {
    int32_t first, n_tokens;
    /* Its first state is in this slot, or is zeros for NO_SLOT, or is CARRIED over from the chunk
     * before. */
    int32_t from;
    int32_t to[2]; /* slots that get its last state, or NO_SLOT; a tree uses only the first */
} DeltaChunk;

/* The order in which a pass's tokens update recurrent state. Walk w is chunks [walk_starts[w],
 * walk_starts[w + 1]), which run in order: a sequence's new tokens, or a tree in depth-first order.
 * No walk uses a slot that another writes. As for a PagedBatch, what CUDA launches depends only on
 * the counts and the addresses. */
typedef struct {
    int n_tokens, n_walks, n_chunks;
    int n_decode; /* the first n_decode walks have one token each; 0 for trees */
    int n_slots;  /* that trees use */
    const int32_t *walk_starts;
    const DeltaChunk *chunks;
    /* [n_tokens, CONV_HISTORY]: each token's predecessors, nearest first. Each is a row of the
     * pass, or NO_ROW before the start, or history_in_tails. */
    const int32_t *history;
    const int32_t *ends; /* of trees, as for attention */
} Recurrence;

/* `tails` is [slots, CONV_HISTORY, qkv width]: the last inputs before a state, nearest first. This
 * turns a row of it into an entry of `history`, and back. */
KERNEL_INLINE int32_t history_in_tails(int32_t row) { return -2 - row; }

/* Span s is rows [firsts[s], ends[s]), never empty. */
typedef struct {
    int n_spans, max_length;
    const int32_t *firsts, *ends;
} Spans;

/* What each row may choose from; probabilities are softmax(logit / temperature) over just that.
 * Free rows (`ids` is NULL) choose among ids below n_vocab, which may be fewer than the head has.
 * Their logits are [n_rows, logits_stride], with junk in the padding, and zeros in `dlogits`'s.
 * Otherwise row r chooses among ids[starts[r] .. starts[r + 1]), and logits[i] belongs to ids[i].
 * starts[0] is 0, and no row is empty. */
typedef struct {
    int n_rows, n_vocab;
    float temperature; /* for `score`; a Draw has its own */
    const int32_t *starts, *ids;
} AllowedTokens;

KERNEL_INLINE int logits_stride(const AllowedTokens *allowed_tokens) {
    return round_up(allowed_tokens->n_vocab, 64);
}

typedef struct {
    uint64_t key;
    int32_t row; /* several draws may share a row */
    float temperature;
    int32_t top_k; /* 0 for none */
    float top_p;   /* 0 or 1 for none */
} Draw;

KERNEL_INLINE bool has_top_k(const Draw *draw, int n_choices) {
    return draw->top_k > 0 && draw->top_k < n_choices;
}
KERNEL_INLINE bool has_top_p(const Draw *draw) { return draw->top_p > 0.0f && draw->top_p < 1.0f; }

typedef struct {
    int32_t token;
    float logprob;
} Sample;

/* A teacher lists all the tokens of a constrained row, and this many of a free one. */
enum { TEACHER_TOP_K = 32 };

/* Asks for a row's distribution as a teacher lists it, from place `first` of the output on. */
typedef struct {
    int32_t row, first;
    float temperature;
} TeacherRequest;

/* `n_allowed` is 0 for a free row. */
KERNEL_INLINE int count_listed(int n_allowed, int n_vocab) {
    return n_allowed ? n_allowed : n_vocab < TEACHER_TOP_K ? n_vocab : TEACHER_TOP_K;
}

typedef struct {
    int32_t choice; /* as in a TokenTarget */
    float logprob;
} TeacherChoice;

/* A distribution over a row: some choices one by one, and a bucket for the rest. */
typedef struct {
    int32_t first, n_listed; /* a range of TokenTargets.teachers, in which the choices ascend */
    float rest_logprob;      /* of the bucket; -infinity if that is empty */
} Teacher;

/* token_loss, in formulas.h, defines each. */
typedef enum {
    LOSS_POLICY_GRADIENT,
    LOSS_CROSS_ENTROPY,
    LOSS_DISTILLATION,
    LOSS_CISPO,
    N_LOSS_KINDS
} LossKind;

typedef struct {
    int32_t choice; /* the token's place in its row; for a free row, its id */
    LossKind loss;
    float weight;
    float bonus_scale; /* of the entropy bonus, beyond the weight */
    /* For the policy gradient. A token less likely than min_logprob has no policy term. */
    float advantage, behaviour_logprob, min_logprob;
    bool unit_ratio; /* its own log-probability, with no gradient, stands for the behaviour's */
    Teacher teacher; /* for distillation */
} TokenTarget;

typedef struct {
    float logprob, entropy;
    float loss, kl;     /* token_loss's, before the target's weight and Objective.scale */
    float clipped;      /* 1 if a clip changed the policy term's gradient, otherwise 0 */
    float rest_logprob; /* of the choices in a teacher's bucket; 0 if there are none */
} TokenScore;

/* Row r has targets [starts[r], starts[r + 1]), one or more. These index `items`, `reference` and
 * the scores alike, and starts[0] need not be 0. */
typedef struct {
    const int32_t *starts;
    const TokenTarget *items;
    const TokenScore *reference;   /* the reference policy's scores; NULL for no KL term */
    const TeacherChoice *teachers; /* may be NULL if no target is distilled */
} TokenTargets;

typedef struct {
    float clip_low, clip_high, dual_clip;
    float kl_weight, entropy_weight;
    float scale;
} Objective;

typedef struct {
    double reward, success; /* Y, from 0 to 1 */
    int32_t first_turn, n_turns;
    bool skill_arm;
    bool failed;  /* it ended in an error: it counts in nothing, and its results are 0 */
    bool forfeit; /* its own action broke it: it counts, with capped scores */
} Outcome;

/* Group g is episodes [starts[g], starts[g + 1]), and may be empty.
 *
 * With Y an episode's success and B the mean Y of the group's baseline arm, a skill episode has
 * credit Y - B and the group has their mean. A group with an empty arm is unpaired, and all its
 * credits and its baseline are 0.
 *
 * R = reward + credit_weight credit. The score is R - penalty (share of invalid turns) for each
 * episode or, if `per_turn`, R - penalty [invalid] for each turn. An advantage is (score - mean) /
 * (sample std + 1e-6) over the group's scores, and exactly 0 where they are all equal. If
 * `unscaled`, it is score - mean.
 *
 * A forfeit's score is at most the lowest of the finished episodes' less the penalty. In a group of
 * forfeits alone all scores are 0, since the shortest would seem the cheapest. */
typedef struct {
    int n_groups;
    const int32_t *starts; /* [n_groups + 1] */
    const Outcome *episodes;
    const uint8_t *turn_invalid;
    double credit_weight, penalty;
    bool per_turn, unscaled;
} Outcomes;

typedef struct {
    double baseline, credit;
    bool paired;
} GroupCredit;

typedef struct {
    double credit, intrinsic; /* intrinsic = credit_weight credit */
} EpisodeCredit;

typedef struct {
    float rate, beta1, beta2, eps, weight_decay;
    float max_norm;                 /* 0 for no clipping */
    float correction1, correction2; /* 1 - beta^t, with t counting updates from 1 */
} AdamW;

/* The largest calls that will be made. */
typedef struct {
    int max_tokens;     /* rows of any operation */
    int max_context;    /* keys that one query attends to */
    int max_sequences;  /* of a PagedBatch */
    int max_width;      /* n_in and n_out of any Linear; a head's n_in */
    int max_sum_width;  /* n_out of any with a bias or a residual; 0 stands for max_width */
    int max_fold_width; /* n_in of any that folds, outside an Mlp */
    int max_rank;
    Heads heads;
    DeltaHeads delta_heads;              /* all zeros with no DeltaNet */
    int max_chunks, max_backward_chunks; /* of a Recurrence */
    int max_backward_tokens;             /* of tree_attention_backward */
} Workload;

#endif
