#include "engine/learn/optimiser.h"

#include <math.h>

#define ROWS_OF OptimiserOptions
const ConfigRow OPTIMISER_ROWS[] = {
    NUMBER_ROW(lr, "train.lr", 1e-5, 0, 10, KEY_TRAINING, "AdamW's learning rate."),
    NUMBER_ROW(beta1, "train.beta1", 0.9, 0, 0.999999, KEY_TRAINING, "AdamW's first decay."),
    NUMBER_ROW(beta2, "train.beta2", 0.999, 0, 0.999999, KEY_TRAINING, "AdamW's second decay."),
    NUMBER_ROW(eps, "train.eps", 1e-8, 1e-30, 1, KEY_TRAINING, "AdamW's epsilon."),
    NUMBER_ROW(weight_decay, "train.weight_decay", 0.01, 0, 10, KEY_TRAINING,
               "AdamW's weight decay."),
    NUMBER_ROW(max_grad_norm, "train.max_grad_norm", 1, 0, 1e9, KEY_TRAINING,
               "The gradient is scaled down to this length. 0 never clips."),
    {0},
};

static float *take_zeros(Arena *arena, size_t n) {
    float *values = ARENA_ARRAY(arena, float, n);
    if (values) arena->device->zero(arena->device, values, n * sizeof *values);
    return values;
}

Optimiser optimiser_lay_out(Arena *arena, Adapter *adapter) {
    Optimiser optimiser = {.adapter = adapter};
    optimiser.grads = take_zeros(arena, adapter->n_params);
    optimiser.moment1 = take_zeros(arena, adapter->n_params);
    optimiser.moment2 = take_zeros(arena, adapter->n_params);
    optimiser.norm = take_zeros(arena, 1);
    return optimiser;
}

bool optimiser_step(Optimiser *optimiser, float *norm, const OptimiserOptions *options,
                    Error *err) {
    const Adapter *adapter = optimiser->adapter;
    Device *device = adapter->decoder->device;
    int t = optimiser->n_updates + 1;
    AdamW adamw = {.rate = (float)options->lr,
                   .beta1 = (float)options->beta1,
                   .beta2 = (float)options->beta2,
                   .eps = (float)options->eps,
                   .weight_decay = (float)options->weight_decay,
                   .max_norm = (float)options->max_grad_norm,
                   .correction1 = (float)(1 - pow(options->beta1, t)),
                   .correction2 = (float)(1 - pow(options->beta2, t))};
    device->queue.enter(device, PHASE_OPTIMISER);
    device->grad_norm(device, optimiser->norm, optimiser->grads, adapter->n_params);
    device->adamw(device, adapter->params, optimiser->moment1, optimiser->moment2, optimiser->grads,
                  optimiser->norm, &adamw, adapter->n_params);
    adapter_commit(adapter);
    device->queue.enter(device, PHASE_NONE);
    optimiser->has_gradient = false;
    if (!device_collect(device, device->queue.fetch(device, norm, optimiser->norm, sizeof *norm),
                        err))
        return false;
    if (isfinite(*norm)) optimiser->n_updates = t;
    return true;
}
