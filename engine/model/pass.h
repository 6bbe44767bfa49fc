/* pass.h: a decoder's forward and backward passes over a batch of tokens, up to the head. */
#ifndef MODEL_PASS_H
#define MODEL_PASS_H
#include "engine/model/adapter.h"

/* The tokens of a pass, on the host, as trees in which a shared prefix appears once. They are in
 * depth-first order: i attends to j when j <= i < ends[j]. All zeros is empty. */
typedef struct {
    Ids ids, positions, ends;
} Forest;

/* Adds a sequence that shares nothing. */
void forest_add_chain(Forest *forest, const int32_t *ids, size_t n_ids);
void forest_clear(Forest *forest);
void forest_free(Forest *forest);

/* The KV cache, as a prefill or decode pass uses it; all device memory. */
typedef struct {
    Act *kv; /* [n_layers, n_pages, heads_kv_width] */
    int n_pages;
    const int32_t *token_pages; /* where each token's go, or -1 if they are there already */
    PagedBatch batch;
} Paging;

/* What one layer computes that its backward pass needs. Norms and SwiGLU are cheap to repeat. */
typedef struct {
    Act *projected, *qkv; /* before and after RoPE; one buffer unless heads are normed */
    Act *attended, *middle, *gate_up;
    float *lse;
} LayerActs;

/* Layers share these as they do LayerActs, but each keeps its own of the down projection. So a
 * layer that is computed again can stop before SwiGLU. */
typedef struct {
    Act *linears[N_LINEARS];
} LoraHiddens;

/* Callers read `hidden` and fill `dhidden`. What follows `positions` is private. */
typedef struct {
    const Decoder *decoder;
    int max_tokens, n_tokens;
    Act *hidden, *dhidden;    /* [n_tokens, d_model], after the final norm */
    int32_t *ids, *positions; /* [max_tokens] */

    int32_t *ends;
    Act *inputs; /* each layer's and the final norm's; a single buffer with no backward pass */
    int n_kept;
    LayerActs *acts;           /* one for each kept layer; earlier layers borrow the first */
    LoraHiddens *lora_hiddens; /* one for each layer */
    Act *gated, *dx, *dnarrow, *dwide;
} Pass;

/* `rank` is the largest of any adapter, or 0. `n_kept` is 0 for forward passes only. Otherwise the
 * last n_kept layers keep their activations. The others use activation checkpointing: they keep
 * only their input, and are recomputed in the backward pass. */
Pass *pass_create(Arena *arena, const Decoder *decoder, int max_tokens, int rank, int n_kept);
/* Accepts NULL. */
void pass_destroy(Pass *pass);

/* `adapter` may be NULL. */
void pass_forward_tree(Pass *pass, const Adapter *adapter, const Forest *forest);
/* Its three parts, for a caller that loads each layer in turn. */
void pass_begin_tree(Pass *pass, const Forest *forest);
void pass_forward_layer(const Pass *pass, const Adapter *adapter, int layer);
void pass_final_norm(const Pass *pass);
/* The caller has set `n_tokens`, `ids` and `positions`. This only runs operations, and copies
 * nothing to or from the host, so that it can be captured as a CUDA graph. */
void pass_forward_paged(Pass *pass, const Adapter *adapter, const Paging *paging);

/* Where a backward pass puts its result. */
typedef struct {
    float *values; /* laid out as the adapter's params; they accumulate */
    /* If set, called after each layer: the pass has finished with the values from `first` on. */
    void (*on_ready)(void *user, size_t first);
    void *user;
} Gradient;

/* After pass_forward_tree with the same adapter. */
void pass_backward(Pass *pass, const Adapter *adapter, const Gradient *gradient);

#endif
