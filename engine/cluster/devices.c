#include "engine/cluster/devices.h"

#include <sched.h>

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/cluster/gpu_presence.h"

/* What a rank computes on. */
typedef struct {
    char host[HOST_NAME_BYTES], gpu[sizeof((Device *)0)->uuid];
    cpu_set_t cores;
} Seat;

static Seat *collect_seats(Cluster *cluster, const Device *gpu) {
    Seat seat;
    memset(&seat, 0, sizeof seat);
    memcpy(seat.host, cluster_placement(cluster)->host, sizeof seat.host);
    if (gpu) memcpy(seat.gpu, gpu->uuid, sizeof seat.gpu);
    sched_getaffinity(0, sizeof seat.cores, &seat.cores);
    return cluster_collect(cluster, &seat, 1, sizeof seat, NULL);
}

/* Fails, with `why` no GPU opened, if there is one all the same. */
static bool check_no_gpu(const Settings *settings, const char *why, Error *err) {
    char *sign = cuda_device_count() ? alloc_string("CUDA sees one") : gpu_presence();
    if (!sign) return true;
    int version = gpu_driver_version();
    char *driver = version ? text_format("The driver here is for CUDA up to %d.%d", version / 1000,
                                         version % 1000 / 10)
                           : alloc_string("No NVIDIA driver (libcuda.so.1) answers");
    error_set(err,
              "device=%s: a GPU is present or allocated (%s), but cannot be used: %s. %s. To "
              "compute on the CPU all the same, set device=cpu",
              settings->device, sign, why, driver);
    free(driver);
    free(sign);
    return false;
}

static bool needs_gpu(const Settings *settings) {
    return text_equal(settings->device, "cuda") ||
           (text_equal(settings->device, "auto") && settings->gpus > 1);
}

/* A launcher shows a rank either its own GPU or all of the node's. */
static bool open_gpu(Device **out, const Cluster *cluster, const Settings *settings, Error *err) {
    char why[DEVICE_MESSAGE_BYTES] = "";
    *out =
        cuda_device_open(cluster_placement(cluster)->local_rank % MAX(1, cuda_device_count()), why);
    if (*out) {
        (*out)->uses = (Optimisations){.fusion = settings->cuda_fusion,
                                       .pipelining = settings->cuda_pipelining,
                                       .split_keys = settings->cuda_split_keys,
                                       .shared_prefix = settings->cuda_shared_prefix,
                                       .graphs = settings->cuda_graphs,
                                       .overlap = settings->cuda_overlap};
        return true;
    }
    if (!check_no_gpu(settings, why, err)) return false;
    if (text_equal(settings->device, "cuda")) return error_set(err, "device=cuda: %s", why);
    if (settings->gpus > 1)
        return error_set(err, "gpus=%d: %s. For ranks on the CPU, add device=cpu", settings->gpus,
                         why);
    log_info("taking the CPU: %s", why);
    return true;
}

static bool check_seats(const Seat *seats, int n_ranks, Error *err) {
    for (int r = 1; r < n_ranks; r++) {
        if (!*seats[r].gpu != !*seats[0].gpu) {
            int without = *seats[0].gpu ? r : 0;
            return error_set(
                err, "rank %d on %s has no usable GPU, but others have; device=cuda says why",
                without, seats[without].host);
        }
        for (int other = 0; *seats[r].gpu && other < r; other++)
            if (text_equal(seats[r].gpu, seats[other].gpu))
                return error_set(err,
                                 "ranks %d and %d would share a GPU on %s: start one rank for each",
                                 other, r, seats[r].host);
    }
    return true;
}

/* Ranks that the launcher did not bind to cores of their own divide them. */
static int count_threads(const Seat *seats, const Cluster *cluster, const Settings *settings) {
    if (!cluster || settings->cpu_threads || getenv("OMP_NUM_THREADS"))
        return settings->cpu_threads;
    const Seat *own = &seats[cluster_rank(cluster)];
    int n_sharers = 1;
    for (const Seat *seat = seats; seat < seats + cluster_size(cluster); seat++)
        n_sharers += seat != own && text_equal(seat->host, own->host) &&
                     CPU_EQUAL(&seat->cores, &own->cores);
    return MAX(1, CPU_COUNT(&own->cores) / n_sharers);
}

bool device_open(Device **out, Cluster *cluster, const Settings *settings, Error *err) {
    *out = NULL;
    if (!text_equal(settings->device, "cpu") && !open_gpu(out, cluster, settings, err))
        return false;
    Seat *seats = collect_seats(cluster, *out);
    bool ok = check_seats(seats, cluster_size(cluster), err);
    if (ok && !*out) {
        char why[DEVICE_MESSAGE_BYTES] = "";
        CpuOptions options = {.n_threads = count_threads(seats, cluster, settings),
                              .isa = settings->cpu_isa,
                              .bf16 = text_equal(settings->precision, "bf16")};
        heartbeat_follow_cpu_time();
        *out = cpu_device_open(options, why);
        ok = *out || error_set(err, "%scpu.isa=%s: %s", options.bf16 ? "precision=bf16, " : "",
                               options.isa, why);
    }
    free(seats);
    return ok;
}

bool device_state(Device **out, const Settings *settings, Error *err) {
    if (!needs_gpu(settings)) return false;
    if (settings->memory_limit_gb == 0) {
        Error cause = *err;
        return error_set(err,
                         "%s. To plan for a GPU that is not here, state its free GiB, such as "
                         "memory.limit_gb=78",
                         cause.message);
    }
    *out = cuda_device_state((size_t)(settings->memory_limit_gb * (1 << 30)));
    return *out || error_set(err, "out of host memory");
}

int device_count_sharers(const Device *device, Cluster *cluster) {
    if (!text_equal(device->kind, "cpu")) return 1;
    Seat *seats = collect_seats(cluster, NULL);
    int n_sharers = 0;
    for (int r = 0; r < cluster_size(cluster); r++)
        n_sharers += text_equal(seats[r].host, cluster_placement(cluster)->host);
    free(seats);
    return n_sharers;
}
