#include "kernels/cuda/libraries.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FLAGS = RTLD_NOW | RTLD_LOCAL };

static bool join(char path[PATH_MAX], const char *folder, size_t n_bytes, const char *name) {
    return snprintf(path, PATH_MAX, "%.*s/%s", (int)n_bytes, folder, name) < PATH_MAX;
}

/* Opens `name` in the first folder of LD_LIBRARY_PATH that has `beside` too, or else by name. */
static void *open_first(const char *name, const char *beside) {
    char path[PATH_MAX];
    for (const char *rest = getenv("LD_LIBRARY_PATH"); rest && *rest; rest += strspn(rest, ":;")) {
        size_t n = strcspn(rest, ":;");
        if (n && join(path, rest, n, beside) && access(path, R_OK) == 0 &&
            join(path, rest, n, name) && access(path, R_OK) == 0)
            return dlopen(path, FLAGS);
        rest += n;
    }
    return dlopen(name, FLAGS);
}

/* The loader gives a library the dependency that is already loaded, whatever its paths say. */
void *library_open(const char *name, const char *needed) {
    void *first = open_first(needed ? needed : name, name);
    if (!first || !needed) return first;
    char folder[PATH_MAX], path[PATH_MAX];
    bool ok =
        dlinfo(first, RTLD_DI_ORIGIN, folder) == 0 && join(path, folder, strlen(folder), name);
    return ok ? dlopen(path, FLAGS) : NULL;
}
