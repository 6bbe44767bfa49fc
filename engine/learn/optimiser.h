/* optimiser.h: AdamW with gradient clipping, on an adapter or on all of a decoder's weights.
 *
 * An adapter's gradient is all-reduced, and every rank takes the whole step. For all weights, the
 * fp32 master weights and the moments are sharded, as in ZeRO-1: the gradient is reduce-scattered,
 * each rank steps its shard, and the new weights are all-gathered into the gradient's memory. */
#ifndef LEARN_OPTIMISER_H
#define LEARN_OPTIMISER_H
#include "engine/cluster/reducers.h"
#include "engine/config/config.h"
#include "engine/model/adapter.h"
#include "engine/model/formats/shards.h"

typedef struct {
    double lr, beta1, beta2, eps, weight_decay, max_grad_norm;
} OptimiserOptions;

extern const ConfigRow OPTIMISER_ROWS[];

/* It borrows the first four. The arrays are device memory. */
typedef struct {
    Decoder *decoder;
    Adapter *adapter; /* NULL if all the decoder's weights are trained */
    Cluster *cluster;
    Reducer *reducer; /* NULL in a job of one rank */

    const Parameters *parameters;
    Sharding sharding; /* of all weights */
    size_t bucket_size;
    size_t n_owned, n_grads;
    float *weights, *moment1, *moment2; /* [n_owned] */
    float *grads;                       /* [n_grads]; junk but from optimiser_begin to the step */
    float *norm;
    int n_updates;
    bool has_gradient;
} Optimiser;

/* Allocates nothing. `rank` and `n_ranks` are the cluster's, or those of a job that is planned. */
Optimiser optimiser_make(Decoder *decoder, Adapter *adapter, double bucket_mb, int rank,
                         int n_ranks);
/* The moments start at zero. With an open arena, the adapter must be loaded, or else the decoder
 * not yet: the master weights are read from its files. */
void optimiser_lay_out_state(Optimiser *optimiser, Arena *arena);
/* Its memory may be put to other uses between updates. */
void optimiser_lay_out_gradient(Optimiser *optimiser, Arena *arena);

static inline Model optimiser_model(const Optimiser *optimiser) {
    return (Model){optimiser->decoder, optimiser->adapter};
}
/* For all weights: `values` is one of the three owned arrays. */
static inline Shard optimiser_shard(const Optimiser *optimiser, float *values) {
    return (Shard){optimiser->parameters, &optimiser->sharding, optimiser->decoder->device, values};
}

/* Zeroes the gradient unless there is one. The caller adds to it, and finishes the buckets. */
Buckets optimiser_begin(Optimiser *optimiser);
/* Applies the gradient, and gives its norm before clipping. If that is not finite, nothing has
 * changed. */
bool optimiser_step(Optimiser *optimiser, float *norm, const OptimiserOptions *options, Error *err);

/* Joins the ranks' parts of an owned array. *whole is then `owned` or `grads`. */
bool optimiser_gather(const Optimiser *optimiser, const float **whole, const float *owned,
                      Error *err);
/* Makes a change to `weights` take effect in the model. It may overwrite the gradient. */
bool optimiser_commit(const Optimiser *optimiser, Error *err);
/* The Euclidean length of an owned array, on this rank. */
bool optimiser_measure(const Optimiser *optimiser, float *length, const float *owned, Error *err);

#endif
