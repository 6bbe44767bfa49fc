#include "engine/learn/optimiser.h"

#include <math.h>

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

bool optimiser_step(Optimiser *optimiser, float *norm, const Settings *settings, Error *err) {
    const Adapter *adapter = optimiser->adapter;
    Device *device = adapter->decoder->device;
    int t = optimiser->n_updates + 1;
    AdamW options = {.rate = (float)settings->train_lr,
                     .beta1 = (float)settings->train_beta1,
                     .beta2 = (float)settings->train_beta2,
                     .eps = (float)settings->train_eps,
                     .weight_decay = (float)settings->train_weight_decay,
                     .max_norm = (float)settings->train_max_grad_norm,
                     .correction1 = (float)(1 - pow(settings->train_beta1, t)),
                     .correction2 = (float)(1 - pow(settings->train_beta2, t))};
    device->queue.enter(device, PHASE_OPTIMISER);
    device->grad_norm(device, optimiser->norm, optimiser->grads, adapter->n_params);
    device->adamw(device, adapter->params, optimiser->moment1, optimiser->moment2, optimiser->grads,
                  optimiser->norm, &options, adapter->n_params);
    adapter_commit(adapter);
    device->queue.enter(device, PHASE_NONE);
    optimiser->has_gradient = false;
    if (!device_collect(device, device->queue.fetch(device, norm, optimiser->norm, sizeof *norm),
                        err))
        return false;
    if (isfinite(*norm)) optimiser->n_updates = t;
    return true;
}
