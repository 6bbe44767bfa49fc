#include "engine/learn/optimiser.h"

#include <math.h>

#define ROWS_OF OptimiserOptions
const ConfigRow OPTIMISER_ROWS[] = {
    NUMBER_ROW(lr, "train.lr", 1e-5, 0, 10, KEY_TRAINING,
               "AdamW's learning rate. With train.weights=all, the default is 1e-6."),
    NUMBER_ROW(beta1, "train.beta1", 0.9, 0, 0.999999, KEY_TRAINING, "AdamW's first decay."),
    NUMBER_ROW(beta2, "train.beta2", 0.999, 0, 0.999999, KEY_TRAINING, "AdamW's second decay."),
    NUMBER_ROW(eps, "train.eps", 1e-8, 1e-30, 1, KEY_TRAINING, "AdamW's epsilon."),
    NUMBER_ROW(weight_decay, "train.weight_decay", 0.01, 0, 10, KEY_TRAINING,
               "AdamW's weight decay."),
    NUMBER_ROW(max_grad_norm, "train.max_grad_norm", 1, 0, 1e9, KEY_TRAINING,
               "The gradient is scaled down to this length. 0 never clips."),
    {0},
};

enum { BUCKET_GRAIN = 64 }; /* floats, so that buckets are aligned for wide loads */

Optimiser optimiser_make(Decoder *decoder, Adapter *adapter, double bucket_mb, int rank,
                         int n_ranks) {
    const Parameters *parameters = adapter ? &adapter->parameters : &decoder->parameters;
    size_t bucket_size = (size_t)(bucket_mb * (1 << 20)) / sizeof(float);
    Optimiser optimiser = {.decoder = decoder,
                           .adapter = adapter,
                           .parameters = parameters,
                           .bucket_size = bucket_size / BUCKET_GRAIN * BUCKET_GRAIN,
                           .n_owned = parameters->n_values,
                           .n_grads = parameters->n_values};
    if (adapter) return optimiser;
    optimiser.sharding = sharding_make(parameters->n_values, bucket_size, rank, n_ranks);
    optimiser.bucket_size = sharding_bucket_size(&optimiser.sharding);
    optimiser.n_owned = sharding_shard_size(&optimiser.sharding);
    optimiser.n_grads = sharding_padded_size(&optimiser.sharding);
    return optimiser;
}

static float *take_zeros(Arena *arena, size_t n) {
    float *values = ARENA_ARRAY(arena, float, n);
    if (values) arena->device->zero(arena->device, values, n * sizeof *values);
    return values;
}

void optimiser_lay_out_state(Optimiser *optimiser, Arena *arena) {
    optimiser->moment1 = take_zeros(arena, optimiser->n_owned);
    optimiser->moment2 = take_zeros(arena, optimiser->n_owned);
    optimiser->norm = take_zeros(arena, 1);
    optimiser->weights =
        optimiser->adapter ? optimiser->adapter->params : take_zeros(arena, optimiser->n_owned);
    Shard shard = optimiser_shard(optimiser, optimiser->weights);
    if (!optimiser->adapter && shard.values) shard_fill(&shard);
}

void optimiser_lay_out_gradient(Optimiser *optimiser, Arena *arena) {
    optimiser->grads = ARENA_ARRAY(arena, float, optimiser->n_grads);
}

static bool is_divided(const Optimiser *optimiser) { return optimiser->sharding.n_ranks > 1; }

Buckets optimiser_begin(Optimiser *optimiser) {
    Device *device = optimiser->decoder->device;
    if (!optimiser->has_gradient) {
        device->queue.enter(device, PHASE_OPTIMISER);
        device->zero(device, optimiser->grads, optimiser->n_grads * sizeof *optimiser->grads);
        device->queue.enter(device, PHASE_NONE);
    }
    optimiser->has_gradient = true;
    return (Buckets){.cluster = optimiser->cluster,
                     .reducer = optimiser->reducer,
                     .bucket_size = optimiser->bucket_size,
                     .scatters = is_divided(optimiser),
                     .values = optimiser->grads,
                     .n_unsent = optimiser->n_grads};
}

bool optimiser_gather(const Optimiser *optimiser, const float **whole, const float *owned,
                      Error *err) {
    const Sharding *sharding = &optimiser->sharding;
    *whole = is_divided(optimiser) ? optimiser->grads : owned;
    if (!is_divided(optimiser)) return true;
    cluster_begin_wait(optimiser->cluster);
    for (size_t b = 0; b < sharding->n_buckets; b++)
        optimiser->reducer->all_gather(optimiser->reducer,
                                       optimiser->grads + b * optimiser->bucket_size,
                                       owned + b * sharding->slice, sharding->slice);
    cluster_end_wait(optimiser->cluster);
    return reducer_finish(optimiser->reducer, optimiser->cluster, "gather the weights", err);
}

bool optimiser_commit(const Optimiser *optimiser, Error *err) {
    const float *whole = NULL;
    if (!optimiser_gather(optimiser, &whole, optimiser->weights, err)) return false;
    if (optimiser->adapter)
        adapter_commit(optimiser->adapter);
    else
        decoder_commit(optimiser->decoder, whole);
    return true;
}

static bool read_norm(const Optimiser *optimiser, float *norm, Error *err) {
    Device *device = optimiser->decoder->device;
    return device_collect(device, device->queue.fetch(device, norm, optimiser->norm, sizeof *norm),
                          err);
}

bool optimiser_measure(const Optimiser *optimiser, float *length, const float *owned, Error *err) {
    Device *device = optimiser->decoder->device;
    device->grad_norm(device, optimiser->norm, owned, optimiser->n_owned);
    return read_norm(optimiser, length, err);
}

/* Moves this rank's slices to the start of `grads`, and puts the length of all ranks' in `norm`. */
static bool measure_divided(const Optimiser *optimiser, Error *err) {
    Device *device = optimiser->decoder->device;
    const Sharding *sharding = &optimiser->sharding;
    for (size_t b = sharding->rank == 0; b < sharding->n_buckets; b++)
        device->floats_shift(device, optimiser->grads + b * sharding->slice,
                             optimiser->grads + sharding_slice_start(sharding, b), 0,
                             sharding->slice);
    float own = 0;
    if (!optimiser_measure(optimiser, &own, optimiser->grads, err)) return false;
    AUTO_FREE float *all = cluster_all_gather(optimiser->cluster, &own, 1, sizeof own, NULL);
    double squares = 0;
    for (int rank = 0; rank < sharding->n_ranks; rank++) squares += (double)all[rank] * all[rank];
    device->upload(device, optimiser->norm, &(float){(float)sqrt(squares)}, sizeof(float));
    return true;
}

bool optimiser_step(Optimiser *optimiser, float *norm, const OptimiserOptions *options,
                    Error *err) {
    Device *device = optimiser->decoder->device;
    int t = optimiser->n_updates + 1;
    AdamW adamw = {.rate = (float)options->lr,
                   .beta1 = (float)options->beta1,
                   .beta2 = (float)options->beta2,
                   .eps = (float)options->eps,
                   .weight_decay = (float)options->weight_decay,
                   .max_norm = (float)options->max_grad_norm,
                   .correction1 = (float)(1 - pow(options->beta1, t)),
                   .correction2 = (float)(1 - pow(options->beta2, t))};
    optimiser->has_gradient = false;
    device->queue.enter(device, PHASE_OPTIMISER);
    if (!is_divided(optimiser))
        device->grad_norm(device, optimiser->norm, optimiser->grads, optimiser->n_owned);
    else if (!measure_divided(optimiser, err))
        return false;
    device->adamw(device, optimiser->weights, optimiser->moment1, optimiser->moment2,
                  optimiser->grads, optimiser->norm, &adamw, optimiser->n_owned);
    if (!optimiser_commit(optimiser, err)) return false;
    device->queue.enter(device, PHASE_NONE);
    if (!read_norm(optimiser, norm, err)) return false;
    if (isfinite(*norm)) optimiser->n_updates = t;
    return true;
}
