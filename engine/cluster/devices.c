#include "engine/cluster/devices.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <sched.h>
#include <unistd.h>

#include "engine/base/files.h"
#include "engine/base/heartbeat.h"
#include "engine/base/log.h"

static const char *const DEVICE_NAMES[] = {
    [DEVICE_AUTO] = "auto", [DEVICE_CPU] = "cpu", [DEVICE_CUDA] = "cuda", NULL};
static const char *const PRECISION_NAMES[] = {
    [PRECISION_FP32] = "fp32", [PRECISION_BF16] = "bf16", NULL};
static const char *const ISA_NAMES[] = {
    [ISA_AUTO] = "auto", [ISA_AVX512] = "avx512",     [ISA_AVX2] = "avx2",
    [ISA_NEON] = "neon", [ISA_PORTABLE] = "portable", NULL};

#define ROWS_OF DeviceOptions
const ConfigRow DEVICE_ROWS[] = {
    CHOICE_ROW(choice, "device", DEVICE_AUTO, DEVICE_NAMES, 0,
               "Where to compute. auto takes a GPU if there is one."),
    CHOICE_ROW(precision, "precision", PRECISION_FP32, PRECISION_NAMES, KEY_TRAINING,
               "Of the CPU's matrix products. bf16 rounds their inputs, and needs AVX-512 "
               "BF16. CUDA always uses bf16."),
    INTEGER_ROW(gpus, "gpus", 1, 1, 64, 0,
                "Ranks to start on this node, one for each GPU. With device=cpu they share the "
                "cores. Ignored under a launcher of several ranks."),
    INTEGER_ROW(cpu_threads, "cpu.threads", 0, 0, 1024, KEY_PER_RANK,
                "Threads for CPU kernels. 0 takes OMP_NUM_THREADS, or every core."),
    CHOICE_ROW(cpu_isa, "cpu.isa", ISA_AUTO, ISA_NAMES, KEY_PER_RANK,
               "The instruction set of CPU kernels."),
    FLAG_ROW(cuda.fusion, "cuda.fusion", true, 0,
             "Do elementwise work in the kernels beside it. This and the next five are "
             "switched off only to locate a fault."),
    FLAG_ROW(cuda.pipelining, "cuda.pipelining", true, 0,
             "Load attention's next tile during the work on this one."),
    FLAG_ROW(cuda.split_keys, "cuda.split_keys", true, 0,
             "In decode attention, divide a sequence's keys among warps."),
    FLAG_ROW(cuda.shared_prefix, "cuda.shared_prefix", true, 0,
             "In decode attention, read once the keys that sequences share."),
    FLAG_ROW(cuda.graphs, "cuda.graphs", true, 0, "Replay decode passes as CUDA graphs."),
    FLAG_ROW(cuda.overlap, "cuda.overlap", true, 0,
             "Prepare the next pass on the host while the GPU works."),
    NUMBER_ROW(memory_limit_gb, "memory.limit_gb", 0, 0, 1e6, KEY_PER_RANK,
               "Device memory to plan within, in GiB. 0 takes what is free."),
    {0},
};

/* Detecting a GPU that CUDA cannot open */

enum { PCI_NVIDIA = 0x10de, PCI_DISPLAY_CLASS = 0x03 };

static void *driver_function(const char *name) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    return library ? dlsym(library, name) : NULL;
}

int gpu_driver_version(void) {
    int (*get_version)(int *) = driver_function("cuDriverGetVersion"), version = 0;
    return get_version && get_version(&version) == 0 ? version : 0;
}

static bool driver_sees_gpu(void) {
    int (*init)(unsigned) = driver_function("cuInit");
    int (*get_count)(int *) = driver_function("cuDeviceGetCount"), n_gpus = 0;
    return init && get_count && init(0) == 0 && get_count(&n_gpus) == 0 && n_gpus > 0;
}

/* CUDA's list ends at the first entry that names no GPU, such as "", "-1" or "NoDevFiles". */
static bool lists_gpu(const char *list) {
    list += strspn(list, " ");
    return isdigit((unsigned char)*list) || strncmp(list, "GPU-", 4) == 0 ||
           strncmp(list, "MIG-", 4) == 0;
}

static char *find_allocation(void) {
    static const char *const LISTS[] = {"CUDA_VISIBLE_DEVICES", "SLURM_STEP_GPUS",
                                        "SLURM_JOB_GPUS"};
    for (size_t i = 0; i < COUNT_OF(LISTS); i++) {
        const char *list = getenv(LISTS[i]);
        if (list && lists_gpu(list)) return text_format("%s is %.48s", LISTS[i], list);
    }
    const char *count = getenv("SLURM_GPUS_ON_NODE");
    long n_gpus = count ? strtol(count, NULL, 10) : 0;
    return n_gpus > 0 ? text_format("SLURM_GPUS_ON_NODE is %ld", n_gpus) : NULL;
}

/* The first path that matches and, unless that is NULL, passes `test`. */
static char *find_path(const char *pattern, bool (*test)(const char *path)) {
    glob_t found = {0};
    char *path = NULL;
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; !path && i < found.gl_pathc; i++)
        if (!test || test(found.gl_pathv[i])) path = alloc_string(found.gl_pathv[i]);
    globfree(&found);
    return path;
}

/* A cgroup answers EPERM for another job's GPU. EACCES is only a matter of the file's mode. */
static bool is_ours(const char *node) { return access(node, R_OK | W_OK) == 0 || errno != EPERM; }

static long read_hex(const char *folder, const char *name) {
    AUTO_FREE Text text = {0};
    bool ok = file_read_optional(&text, folder, name, 1 << 16, &(Error){""});
    return ok && text.n ? strtol(text.items, NULL, 16) : 0;
}

static bool is_nvidia_gpu(const char *pci_device) {
    return read_hex(pci_device, "vendor") == PCI_NVIDIA &&
           read_hex(pci_device, "class") >> 16 == PCI_DISPLAY_CLASS;
}

/* /proc and /sys show the host's GPUs even to a container or a job that was given none. */
static char *find_gpu_file(void) {
    char *path = find_path("/dev/nvidia[0-9]*", NULL);
    if (path) {
        free(path);
        return find_path("/dev/nvidia[0-9]*", is_ours);
    }
    const char *given = getenv("NVIDIA_VISIBLE_DEVICES");
    if (given && (!*given || text_equal(given, "none") || text_equal(given, "void"))) return NULL;
    path = find_path("/proc/driver/nvidia/gpus/*", NULL);
    return path ? path : find_path("/sys/bus/pci/devices/*", is_nvidia_gpu);
}

char *gpu_presence(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && !lists_gpu(visible)) return NULL;
    char *evidence = find_allocation();
    if (evidence) return evidence;
    if (driver_sees_gpu()) return alloc_string("the driver sees one");
    AUTO_FREE char *path = find_gpu_file();
    if (path) evidence = text_format("there is %s", path);
    return evidence;
}

/* Opening a device */

/* What a rank computes on. */
typedef struct {
    char host[HOST_NAME_BYTES], gpu[sizeof((Device *)0)->uuid];
    cpu_set_t cores;
} RankDevice;

static RankDevice *gather_devices(Cluster *cluster, const Device *gpu) {
    RankDevice device;
    memset(&device, 0, sizeof device);
    memcpy(device.host, cluster_placement(cluster)->host, sizeof device.host);
    if (gpu) memcpy(device.gpu, gpu->uuid, sizeof device.gpu);
    sched_getaffinity(0, sizeof device.cores, &device.cores);
    return cluster_all_gather(cluster, &device, 1, sizeof device, NULL);
}

/* Fails, with `why` no GPU opened, if there is one all the same. */
static bool check_no_gpu(const DeviceOptions *options, const char *why, Error *err) {
    AUTO_FREE char *evidence = cuda_device_count() ? alloc_string("CUDA sees one") : gpu_presence();
    if (!evidence) return true;
    int version = gpu_driver_version();
    AUTO_FREE char *driver = version ? text_format("The driver here is for CUDA up to %d.%d",
                                                   version / 1000, version % 1000 / 10)
                                     : alloc_string("No NVIDIA driver (libcuda.so.1) answers");
    error_set(err,
              "device=%s: a GPU is present or allocated (%s), but cannot be used: %s. %s. To "
              "compute on the CPU all the same, set device=cpu",
              DEVICE_NAMES[options->choice], evidence, why, driver);
    return false;
}

static bool needs_gpu(const DeviceOptions *options) {
    return options->choice == DEVICE_CUDA || (options->choice == DEVICE_AUTO && options->gpus > 1);
}

/* A launcher shows a rank either its own GPU or all of the node's. */
static bool open_gpu(Device **out, const Cluster *cluster, const DeviceOptions *options,
                     Error *err) {
    char why[DEVICE_MESSAGE_BYTES] = "";
    *out =
        cuda_device_open(cluster_placement(cluster)->local_rank % MAX(1, cuda_device_count()), why);
    if (*out) {
        (*out)->uses = options->cuda;
        return true;
    }
    if (!check_no_gpu(options, why, err)) return false;
    if (options->choice == DEVICE_CUDA) return error_set(err, "device=cuda: %s", why);
    if (options->gpus > 1)
        return error_set(err, "gpus=%d: %s. For ranks on the CPU, add device=cpu", options->gpus,
                         why);
    log_info("taking the CPU: %s", why);
    return true;
}

static bool check_devices(const RankDevice *devices, int n_ranks, Error *err) {
    for (int r = 1; r < n_ranks; r++) {
        if (!*devices[r].gpu != !*devices[0].gpu) {
            int without = *devices[0].gpu ? r : 0;
            return error_set(
                err, "rank %d on %s has no usable GPU, but others have; device=cuda says why",
                without, devices[without].host);
        }
        for (int other = 0; *devices[r].gpu && other < r; other++)
            if (text_equal(devices[r].gpu, devices[other].gpu))
                return error_set(err,
                                 "ranks %d and %d would share a GPU on %s: start one rank for each",
                                 other, r, devices[r].host);
    }
    return true;
}

/* Ranks that the launcher did not bind to cores of their own divide them. */
static int count_threads(const RankDevice *devices, const Cluster *cluster,
                         const DeviceOptions *options) {
    if (!cluster || options->cpu_threads || getenv("OMP_NUM_THREADS")) return options->cpu_threads;
    const RankDevice *own = &devices[cluster_rank(cluster)];
    int n_sharers = 1;
    for (const RankDevice *device = devices; device < devices + cluster_size(cluster); device++)
        n_sharers += device != own && text_equal(device->host, own->host) &&
                     CPU_EQUAL(&device->cores, &own->cores);
    return MAX(1, CPU_COUNT(&own->cores) / n_sharers);
}

bool device_open(Device **out, Cluster *cluster, const DeviceOptions *options, Error *err) {
    *out = NULL;
    if (options->choice != DEVICE_CPU && !open_gpu(out, cluster, options, err)) return false;
    AUTO_FREE RankDevice *devices = gather_devices(cluster, *out);
    bool ok = check_devices(devices, cluster_size(cluster), err);
    if (ok && !*out) {
        char why[DEVICE_MESSAGE_BYTES] = "";
        CpuOptions cpu = {.n_threads = count_threads(devices, cluster, options),
                          .isa = ISA_NAMES[options->cpu_isa],
                          .bf16 = options->precision == PRECISION_BF16};
        heartbeat_follow_cpu_time();
        *out = cpu_device_open(cpu, why);
        ok = *out ||
             error_set(err, "%scpu.isa=%s: %s", cpu.bf16 ? "precision=bf16, " : "", cpu.isa, why);
    }
    return ok;
}

bool device_state(Device **out, const DeviceOptions *options, Error *err) {
    if (!needs_gpu(options)) return false;
    if (options->memory_limit_gb == 0) {
        Error cause = *err;
        return error_set(err,
                         "%s. To plan for a GPU that is not here, state its free GiB, such as "
                         "memory.limit_gb=78",
                         cause.message);
    }
    *out = cuda_device_for_planning((size_t)(options->memory_limit_gb * (1 << 30)));
    return *out || error_set(err, "out of host memory");
}

int device_count_sharers(const Device *device, Cluster *cluster) {
    if (!device->caps.host_memory) return 1;
    AUTO_FREE RankDevice *devices = gather_devices(cluster, NULL);
    int n_sharers = 0;
    for (int r = 0; r < cluster_size(cluster); r++)
        n_sharers += text_equal(devices[r].host, cluster_placement(cluster)->host);
    return n_sharers;
}
