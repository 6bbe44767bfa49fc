/* pass.h: a decoder's forward and backward passes over a batch of tokens, up to the head. */
#ifndef MODEL_PASS_H
#define MODEL_PASS_H
#include "engine/model/adapter.h"
#include "engine/model/recurrence.h"

/* The tokens of a pass, on the host, as trees in which a shared prefix appears once. They are in
 * depth-first order: i attends to j when j <= i < ends[j]. All zeros is empty. */
typedef struct {
    Ids ids, positions, ends;
} Forest;

/* Adds a sequence that shares nothing. */
void forest_add_chain(Forest *forest, const int32_t *ids, size_t n_ids);
void forest_clear(Forest *forest);
void forest_free(Forest *forest);

/* A sequence asks for at most this many snapshots of recurrent state in one paged pass. */
enum { MAX_SEQUENCE_SNAPSHOTS = 2 };

typedef struct {
    int max_tokens;
    int max_sequences; /* of a paged pass; 0 for trees */
    int rank;          /* the largest of any adapter, or 0 */
    /* 0 for forward passes only. Otherwise the last n_kept layers keep their activations. The
     * others use activation checkpointing: they keep only their input, and are recomputed in the
     * backward pass. */
    int n_kept;
} PassSizes;

/* The most leaves that a forest may have. Each costs a recurrent model a state. */
size_t pass_max_leaves(const Decoder *decoder, int max_tokens);
/* Widens `workload` to cover such passes. */
void pass_add_workload(Workload *workload, const Decoder *decoder, const PassSizes *sizes);

/* Callers read `hidden` and fill `dhidden`. What follows `walks` is private. */
typedef struct {
    Model model; /* of the last forward pass; before any, the decoder that it was created for */
    PassSizes sizes;
    Act *hidden, *dhidden; /* [pass_count_outputs, d_model], after the final norm */
    PassTokens tokens;
    RecurrenceTable walks; /* if the decoder is recurrent */

    bool goes_back; /* the last forward pass kept what the backward pass needs */
    bool selects;   /* only some tokens are outputs */
    Ids outputs;
    int32_t *device_outputs;
    Act *selected;         /* their rows of the last mixer's output */
    Act *inputs;           /* each layer's and the final norm's; one buffer with no backward pass */
    Act **middles;         /* of each layer: its mixer's output */
    BlockBuffers *buffers; /* of each block */
    Act *dx;
} Pass;

/* It serves any decoder of the same shape. */
Pass *pass_create(Arena *arena, const Decoder *decoder, const PassSizes *sizes);
/* Accepts NULL. */
void pass_destroy(Pass *pass);

/* From now on, `hidden` has rows only for these tokens, and the others skip the last feed-forward
 * block. They ascend, may be none, and in a paged pass are at most `max_sequences`. NULL selects
 * all, as at first. */
void pass_select_outputs(Pass *pass, const Ids *tokens);
int pass_count_outputs(const Pass *pass);
/* The row of `hidden` that a selected token has. */
int32_t pass_output_row(const Pass *pass, int32_t token);

void pass_forward_tree(Pass *pass, Model model, const Forest *forest);
/* The same, for pass_backward to follow. */
void pass_forward_keeping(Pass *pass, Model model, const Forest *forest);
/* The three parts of pass_forward_tree, for a caller that loads each layer in turn. */
void pass_begin_tree(Pass *pass, Model model, const Forest *forest);
void pass_forward_layer(const Pass *pass, int layer);
void pass_final_norm(const Pass *pass);
/* The caller has set `model`, and all of `tokens` but `ends`. This only runs operations, and copies
 * nothing to or from the host, so that it can be captured as a CUDA graph. */
void pass_forward_paged(const Pass *pass);

/* Where a backward pass puts its result. */
typedef struct {
    /* They accumulate, and are laid out as the adapter's parameters or, with no adapter, as the
     * decoder's. */
    float *values;
    /* If set, called after each layer: the pass has finished with the values from `first` on. */
    void (*on_ready)(void *user, size_t first);
    void *user;
} Gradient;

/* Once, after pass_forward_keeping. */
void pass_backward(const Pass *pass, const Gradient *gradient);

#endif
