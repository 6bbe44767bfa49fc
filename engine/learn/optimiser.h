/* optimiser.h: AdamW with gradient clipping, on an adapter. */
#ifndef LEARN_OPTIMISER_H
#define LEARN_OPTIMISER_H
#include "engine/config/config.h"
#include "engine/model/adapter.h"

typedef struct {
    double lr, beta1, beta2, eps, weight_decay, max_grad_norm;
} OptimiserOptions;

extern const ConfigRow OPTIMISER_ROWS[];

/* The arrays are device memory, laid out as the adapter's parameters. */
typedef struct {
    Adapter *adapter;
    float *grads, *moment1, *moment2, *norm;
    int n_updates;
    bool has_gradient; /* set by whoever adds to `grads` */
} Optimiser;

/* Everything starts at zero. Borrows `adapter`. */
Optimiser optimiser_lay_out(Arena *arena, Adapter *adapter);

/* Applies and clears the gradient, and gives its norm before clipping. If that is not finite,
 * nothing else has changed. */
bool optimiser_step(Optimiser *optimiser, float *norm, const OptimiserOptions *options, Error *err);

#endif
