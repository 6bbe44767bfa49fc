/* attention_block.h: one thread's attention of a few tokens to a list of keys, for one KV head.
 *
 * Trees, pages and spans differ only in how they list the keys. A query's result depends on its
 * keys and their order and on nothing else, so all three give the same bits. */
#ifndef KERNELS_CPU_VECTOR_ATTENTION_BLOCK_H
#define KERNELS_CPU_VECTOR_ATTENTION_BLOCK_H
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector/simd.h"

/* The arrays of one call. Keys and values are rows of `kv`, laid out as a page is. */
typedef struct {
    Heads heads;
    bool causal;
    const float *qkv, *kv;
    size_t kv_stride;
    float *out, *lse;  /* `lse` may be NULL; the backward pass only reads them */
    const float *dout; /* this and `dqkv` are for the backward pass */
    float *dqkv;
} Attention;

/* Consecutive tokens, at most block_max_tokens of them. If attention is causal they are the last of
 * their `n_keys` keys. */
typedef struct {
    int first, n_tokens, n_keys;
    int first_key; /* where the list of keys starts, for pages and spans */
} QueryBlock;

/* Copies of keys or values, in the forms that products need; NULL for a form that none does. */
typedef struct {
    float *rows;   /* [n_keys, dim] */
    float *panels; /* [n_keys / PANEL, dim, PANEL] */
} Gathered;

/* Where a row of a block comes from. */
typedef struct {
    size_t in_qkv, in_out, in_lse;
    int n_visible; /* keys */
} Query;

/* A block has a row for each token and each query head that reads the KV head. */
typedef struct {
    int kv_head, n_held;
    int32_t *held;   /* the rows of `kv` that `keys` and `values` hold */
    int32_t *listed; /* room for the caller to list keys */
    Gathered keys, values;
    Query *rows;
    float *queries, *results; /* [rows, dim] */
    float *weights;           /* [rows, keys] */
    float *sums;              /* [rows], of the weights */
    float *douts, *dscores;   /* shaped as `queries` and `weights` */
    float *dheld;             /* [keys, 2 dim]: the gradients so far of the held keys and values */
    float *inherited;         /* likewise; see block_retire */
} BlockState;

static inline int block_max_tokens(Heads heads) {
    enum { BLOCK_ROWS = TILE_ROWS == 5 ? 60 : 48 }; /* whole tiles, and most often whole tokens */
    return max_int(1, BLOCK_ROWS / (heads.n_query / heads.n_kv));
}

#define block_state_alloc ISA(block_state_alloc)
#define block_load ISA(block_load)
#define block_forward ISA(block_forward)
#define block_backward ISA(block_backward)
#define block_retire ISA(block_retire)
#define block_add_inherited ISA(block_add_inherited)

BlockState block_state_alloc(Bump *bump, Heads heads, int max_keys, bool backward);

/* Gathers rows `keys` of `kv`. Leading keys that the last list had too cost nothing. */
void block_load(BlockState *state, const Attention *attention, int kv_head, const int32_t *keys,
                int n_keys);

/* Writes the block's `out` and `lse` from the keys that are loaded. */
void block_forward(BlockState *state, const Attention *attention, QueryBlock block);

/* Writes the gradients of the block's queries, and adds to `dheld`. */
void block_backward(BlockState *state, const Attention *attention, QueryBlock block);

/* Writes the gradients of held keys [first, end), which no later block of this thread sees, and
 * clears them. The first `n_inherited` keys belong to other threads, so theirs go to `inherited`.
 */
void block_retire(BlockState *state, const Attention *attention, int first, int end,
                  int n_inherited);

/* Adds `inherited` to the gradients of `keys`. */
void block_add_inherited(const BlockState *state, const Attention *attention, const int32_t *keys,
                         int n_keys);

#endif
