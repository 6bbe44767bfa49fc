#include "engine/cluster/buckets.h"

void buckets_send(Buckets *buckets, size_t first) {
    if (!buckets->reducer) return;
    while (buckets->n_unsent > 0) {
        size_t n = MIN(buckets->bucket_size, buckets->n_unsent);
        if (buckets->n_unsent - n < first) return;
        buckets->n_unsent -= n;
        cluster_begin_wait(buckets->cluster); /* a library's queue may be full */
        buckets->reducer->start(buckets->reducer, buckets->values + buckets->n_unsent, n);
        cluster_end_wait(buckets->cluster);
    }
}

bool buckets_finish(Buckets *buckets, Error *err) {
    if (!buckets->reducer) return true;
    buckets_send(buckets, 0);
    cluster_begin_wait(buckets->cluster);
    const char *failure = buckets->reducer->finish(buckets->reducer);
    cluster_end_wait(buckets->cluster);
    return !failure || error_set(err, "%s failed to sum the gradients: %s",
                                 buckets->reducer->description, failure);
}
