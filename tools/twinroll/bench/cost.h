/* cost.h: the arithmetic and memory traffic that work needs. What is computed twice counts once,
 * and a multiply-add is two FLOPs. */
#ifndef BENCH_COST_H
#define BENCH_COST_H
#include "engine/model/adapter.h"

typedef struct {
    double n_tokens, flops, bytes;
} Cost;

/* What goes through a model. */
typedef struct {
    double n_tokens;
    double n_pairs;  /* of a query and a key that it attends to */
    double n_scored; /* tokens that need logits */
} Load;

/* Attention's backward pass has five products, where the forward pass has two. */
#define ATTENTION_BACKWARD_FACTOR 2.5

/* The pairs of a sequence's tokens from `first` to before `end`. */
double cost_count_pairs(int first, int end);
/* Of one layer, going forward. */
double cost_attention_flops(Heads heads, double n_pairs);

/* `adapter` may be NULL. */
double cost_forward_flops(const Decoder *decoder, const Adapter *adapter, Load load);
/* Forward and backward. */
double cost_training_flops(const Adapter *adapter, Load load);
/* Read by any one pass: the layers, the adapter and the head. */
double cost_weight_bytes(const Adapter *adapter);

#endif
