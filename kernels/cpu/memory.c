/* memory.c: host memory as device memory. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "kernels/cpu/cpu.h"

enum { ALIGNMENT_BYTES = 256, HUGE_PAGE_BYTES = 2 << 20 };

/* The number after `label` on a line of folder/name, or `fallback`. */
static size_t read_number(const char *folder, const char *name, const char *label,
                          size_t fallback) {
    char path[PATH_MAX + NAME_MAX], line[256];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "r");
    if (!file) return fallback;
    size_t result = fallback;
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, label, strlen(label)) != 0) continue;
        char *digits = line + strlen(label), *end;
        size_t number = strtoull(digits, &end, 10);
        if (end != digits) result = number;
        break;
    }
    fclose(file);
    return result;
}

typedef struct {
    const char *marker; /* what precedes the group's path in /proc/self/cgroup */
    const char *root, *limit_file;
    const char *used_label; /* in memory.stat; it leaves out the page cache, which gives way */
} CgroupVersion;

static const CgroupVersion CGROUP_VERSIONS[] = {
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "},
    {"0::", "/sys/fs/cgroup", "memory.max", "anon "},
};

/* `room`, or less if the group at `path` or one above it has less left. */
static size_t limit_by_cgroup(size_t room, const CgroupVersion *version, const char *path) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%.*s", version->root, (int)strcspn(path, "\n"), path);
    while (strlen(folder) >= strlen(version->root)) {
        size_t limit = read_number(folder, version->limit_file, "", SIZE_MAX);
        size_t used = read_number(folder, "memory.stat", version->used_label, 0);
        size_t left = limit > used ? limit - used : 0;
        if (left < room) room = left;
        *strrchr(folder, '/') = '\0';
    }
    return room;
}

static size_t available_bytes(Device *device) {
    (void)device;
    size_t room = read_number("/proc", "meminfo", "MemAvailable:", SIZE_MAX / 1024) * 1024;
    FILE *groups = fopen("/proc/self/cgroup", "r");
    if (!groups) return room;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, groups)) {
        for (size_t v = 0; v < sizeof CGROUP_VERSIONS / sizeof *CGROUP_VERSIONS; v++) {
            const CgroupVersion *version = &CGROUP_VERSIONS[v];
            const char *marker = strstr(line, version->marker);
            if (marker) room = limit_by_cgroup(room, version, marker + strlen(version->marker));
        }
    }
    fclose(groups);
    return room;
}

/* The C library maps large blocks afresh, so their pages are not resident until touched. */
static void *alloc(Device *device, size_t n_bytes) {
    (void)device;
    bool huge = n_bytes >= HUGE_PAGE_BYTES;
    void *memory;
    if (posix_memalign(&memory, huge ? HUGE_PAGE_BYTES : ALIGNMENT_BYTES, n_bytes)) return NULL;
    if (huge) madvise(memory, n_bytes, MADV_HUGEPAGE); /* only a hint */
    return memory;
}

static void release(Device *device, void *memory) {
    (void)device;
    free(memory);
}

static void copy(Device *device, void *to, const void *from, size_t n_bytes) {
    (void)device;
    if (n_bytes) memcpy(to, from, n_bytes);
}

static bool peek(Device *device, void *host, const void *memory, size_t n_bytes) {
    copy(device, host, memory, n_bytes);
    return true;
}

static void zero(Device *device, void *memory, size_t n_bytes) {
#pragma omp parallel for num_threads(cpu_team(device, n_bytes / HUGE_PAGE_BYTES << 16))
    for (size_t first = 0; first < n_bytes; first += HUGE_PAGE_BYTES)
        memset((char *)memory + first, 0, min_size(HUGE_PAGE_BYTES, n_bytes - first));
}

static bool reserve(Device *device, const Workload *workload) {
    CpuDevice *cpu = cpu_of(device);
    size_t n_bytes = device->workspace_bytes(device, workload);
    if (n_bytes <= cpu->reserved_bytes) return true;
    char *larger = alloc(device, n_bytes);
    if (!larger) return false;
    release(device, cpu->workspace);
    cpu->workspace = larger;
    cpu->reserved_bytes = n_bytes;
    return true;
}

void cpu_install_memory(Device *device) {
    device->available_bytes = available_bytes;
    device->alloc = alloc;
    device->release = release;
    device->upload = copy;
    device->download = copy;
    device->peek = peek;
    device->zero = zero;
    device->reserve = reserve;
}
