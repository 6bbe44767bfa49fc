#include "engine/cluster/reducers.h"

#include <dlfcn.h>

#include "engine/base/files.h"
#include "engine/base/log.h"

typedef struct {
    float *values;
    const float *own; /* for an all-gather; NULL for a sum */
    size_t n;
} Bucket;

/* It sends nothing before `finish`. */
typedef struct {
    Reducer reducer;
    Cluster *cluster;
    VEC(Bucket) buckets;
} TcpReducer;

static void tcp_all_reduce(Reducer *reducer, float *values, size_t n) {
    VEC_PUSH(&((TcpReducer *)reducer)->buckets, (Bucket){values, NULL, n});
}

static void tcp_reduce_scatter(Reducer *reducer, float *values, size_t n) {
    tcp_all_reduce(reducer, values, n * (size_t)cluster_size(((TcpReducer *)reducer)->cluster));
}

static void tcp_all_gather(Reducer *reducer, float *values, const float *own, size_t n) {
    VEC_PUSH(&((TcpReducer *)reducer)->buckets, (Bucket){values, own, n});
}

static void run_bucket(Cluster *cluster, Bucket bucket) {
    if (!bucket.own) {
        cluster_all_reduce_floats(cluster, bucket.values, bucket.n);
        return;
    }
    size_t n_bytes = bucket.n * sizeof(float), n_ranks = 0;
    AUTO_FREE float *all = cluster_all_gather(cluster, bucket.own, 1, n_bytes, &n_ranks);
    memcpy(bucket.values, all, n_ranks * n_bytes);
}

static const char *tcp_finish(Reducer *reducer) {
    TcpReducer *self = (TcpReducer *)reducer;
    for (size_t i = 0; i < self->buckets.n; i++) run_bucket(self->cluster, self->buckets.items[i]);
    self->buckets.n = 0;
    return NULL;
}

static void tcp_close(Reducer *reducer) {
    VEC_FREE(&((TcpReducer *)reducer)->buckets);
    free(reducer);
}

static Reducer *open_tcp(Cluster *cluster) {
    TcpReducer *self = NEW(TcpReducer);
    *self = (TcpReducer){.reducer = {"TCP", tcp_all_reduce, tcp_reduce_scatter, tcp_all_gather,
                                     tcp_finish, tcp_close},
                         .cluster = cluster};
    return &self->reducer;
}

bool reducer_load_mpi(const MpiPlugin **out, Error *err) {
    *out = NULL;
    AUTO_FREE char *path = path_resource("mpi.so", &(Error){0});
    if (!path) return true;
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    if (library) *out = dlsym(library, "mpi_plugin");
    return *out || error_set(err, "%s", dlerror());
}

/* NULL if there is none that this launcher can start. */
static const MpiPlugin *find_mpi(const Placement *placement) {
    const MpiPlugin *plugin = NULL;
    Error err;
    if (placement->offers_mpi && !reducer_load_mpi(&plugin, &err))
        log_warning("doing without MPI: %s", err.message);
    return plugin && getenv(plugin->launcher_variable) ? plugin : NULL;
}

static bool open_on_cpu(Reducer **out, Cluster *cluster, const ClusterOptions *options,
                        Error *err) {
    const MpiPlugin *mpi = options->mpi ? find_mpi(cluster_placement(cluster)) : NULL;
    size_t n_without = !mpi;
    cluster_all_reduce_counts(cluster, &n_without, 1);
    char why[DEVICE_MESSAGE_BYTES] = "";
    *out = mpi && !n_without ? mpi->open(cluster_rank(cluster), cluster_size(cluster), why)
                             : open_tcp(cluster);
    return *out || error_set(err, "cannot start MPI (cluster.mpi=false does without): %s", why);
}

static bool open_nccl(Reducer **out, Cluster *cluster, Device *device, Error *err) {
    char id[NCCL_ID_BYTES] = "", why[DEVICE_MESSAGE_BYTES] = "";
    if (cluster_rank(cluster) > 0 || nccl_make_id(id, why)) {
        cluster_broadcast(cluster, id, sizeof id);
        *out = nccl_reducer_open(device, id, cluster_rank(cluster), cluster_size(cluster), why);
    }
    return *out || error_set(err, "cannot start NCCL: %s", why);
}

bool reducer_open(Reducer **out, Cluster *cluster, Device *device, const ClusterOptions *options,
                  Error *err) {
    *out = NULL;
    if (!cluster) return true;
    cluster_begin_wait(cluster);
    bool ok = device->caps.collectives ? open_nccl(out, cluster, device, err)
                                       : open_on_cpu(out, cluster, options, err);
    cluster_end_wait(cluster);
    return ok;
}

bool reducer_finish(Reducer *reducer, Cluster *cluster, const char *purpose, Error *err) {
    cluster_begin_wait(cluster);
    const char *failure = reducer->finish(reducer);
    cluster_end_wait(cluster);
    return !failure ||
           error_set(err, "%s failed to %s: %s", reducer->description, purpose, failure);
}

void buckets_send(Buckets *buckets, size_t first) {
    Reducer *reducer = buckets->reducer;
    while (reducer && buckets->n_unsent > 0) {
        size_t n = MIN(buckets->bucket_size, buckets->n_unsent);
        if (buckets->n_unsent - n < first) return;
        buckets->n_unsent -= n;
        float *values = buckets->values + buckets->n_unsent;
        cluster_begin_wait(buckets->cluster); /* a library's queue may be full */
        if (buckets->scatters)
            reducer->reduce_scatter(reducer, values, n / (size_t)cluster_size(buckets->cluster));
        else
            reducer->all_reduce(reducer, values, n);
        cluster_end_wait(buckets->cluster);
    }
}

bool buckets_finish(Buckets *buckets, Error *err) {
    buckets_send(buckets, 0);
    return !buckets->reducer ||
           reducer_finish(buckets->reducer, buckets->cluster, "sum the gradients", err);
}
