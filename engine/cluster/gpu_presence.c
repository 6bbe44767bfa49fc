#include "engine/cluster/gpu_presence.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <unistd.h>

#include "engine/base/files.h"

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
    char *path = path_join(folder, name);
    Text text = {0};
    long value =
        file_read(&text, path, 1 << 16, &(Error){""}) && text.n ? strtol(text.items, NULL, 16) : 0;
    VEC_FREE(&text);
    free(path);
    return value;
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
    char *sign = find_allocation();
    if (sign) return sign;
    if (driver_sees_gpu()) return alloc_string("the driver sees one");
    char *path = find_gpu_file();
    if (path) sign = text_format("there is %s", path);
    free(path);
    return sign;
}
