#include "engine/cluster/reducers.h"

#include <dlfcn.h>

#include "engine/base/files.h"
#include "engine/base/log.h"

typedef struct {
    float *values;
    size_t n;
} Bucket;

/* It sends nothing before `finish`. */
typedef struct {
    Reducer reducer;
    Cluster *cluster;
    VEC(Bucket) buckets;
} TcpReducer;

static void tcp_start(Reducer *reducer, float *values, size_t n) {
    VEC_PUSH(&((TcpReducer *)reducer)->buckets, (Bucket){values, n});
}

static const char *tcp_finish(Reducer *reducer) {
    TcpReducer *self = (TcpReducer *)reducer;
    for (size_t i = 0; i < self->buckets.n; i++)
        cluster_all_reduce_floats(self->cluster, self->buckets.items[i].values,
                                  self->buckets.items[i].n);
    self->buckets.n = 0;
    return NULL;
}

static void tcp_close(Reducer *reducer) {
    VEC_FREE(&((TcpReducer *)reducer)->buckets);
    free(reducer);
}

static Reducer *open_tcp(Cluster *cluster) {
    TcpReducer *self = NEW(TcpReducer);
    *self = (TcpReducer){.reducer = {"TCP", tcp_start, tcp_finish, tcp_close}, .cluster = cluster};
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
