/* shards.h: an array of parameters that is divided among ranks, and its files. Each rank writes
 * KIND-RANK.safetensors, whose vector NAME:FIRST holds tensor NAME's values from that element on.
 * So the files can be read by any number of ranks. */
#ifndef MODEL_FORMATS_SHARDS_H
#define MODEL_FORMATS_SHARDS_H
#include "engine/model/parameters.h"
#include "kernels/device.h"

#define SHARDS_OF_WEIGHTS "weights"

/* The array is padded to whole buckets, each of which has one slice for each rank. A rank's shard
 * is its slices, one after another. */
typedef struct {
    size_t slice, n_buckets;
    int rank, n_ranks;
} Sharding;

/* With buckets of about `bucket_size` values. */
Sharding sharding_make(size_t n_values, size_t bucket_size, int rank, int n_ranks);

static inline size_t sharding_shard_size(const Sharding *sharding) {
    return sharding->n_buckets * sharding->slice;
}
static inline size_t sharding_bucket_size(const Sharding *sharding) {
    return sharding->slice * (size_t)sharding->n_ranks;
}
static inline size_t sharding_padded_size(const Sharding *sharding) {
    return sharding->n_buckets * sharding_bucket_size(sharding);
}
/* Where this rank's slice of a bucket starts in the whole array. */
static inline size_t sharding_slice_start(const Sharding *sharding, size_t bucket) {
    return bucket * sharding_bucket_size(sharding) + (size_t)sharding->rank * sharding->slice;
}

/* One rank's part of such an array. All borrowed. */
typedef struct {
    const Parameters *parameters;
    const Sharding *sharding;
    Device *device;
    float *values;
} Shard;

/* From the tensors that the table points to. The caller has zeroed the shard. */
void shard_fill(const Shard *shard);
/* Passes about 64 MiB at a time through the host. It may run on any thread, as Device.peek. The
 * file is noted for checksums_write. */
bool shard_write(const Shard *shard, const char *folder, const char *kind, uint64_t fingerprint,
                 Error *err);
/* Reads only the parts of the files that are this rank's. */
bool shard_read(const Shard *shard, const char *folder, const char *kind, uint64_t fingerprint,
                Error *err);

bool shards_are_in(const char *folder);
/* Opens all ranks' files of a kind. Refuses those of a base model with another fingerprint. */
bool shards_open(Safetensors **out, const char *folder, const char *kind, uint64_t fingerprint,
                 Error *err);
/* Joins the pieces of the tensor with this name and shape. With no `values`, it only checks that
 * they are there. */
bool shards_join(Safetensors *files, float *values, const Tensor *tensor, Error *err);

#endif
