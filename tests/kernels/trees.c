#include "tests/kernels/trees.h"

static int min_int(int a, int b) { return a < b ? a : b; }

static int32_t *bush_ends(Rig *rig, int n, int run) {
    int32_t *ends = rig_host(rig, n, sizeof *ends), *path = rig_host(rig, n, sizeof *path);
    int depth = 0;
    for (int i = 0; i < n; i++) {
        if (depth > 1 && rig_below(rig, run) == 0) {
            int kept = 1 + rig_below(rig, depth - 1);
            while (depth > kept) ends[path[--depth]] = i;
        }
        path[depth++] = i;
        ends[i] = n;
    }
    return ends;
}

int32_t *tree_ends(Rig *rig, int n, Form form, int trunk, int run) {
    if (form == BUSH) return bush_ends(rig, n, run);
    if (form == CHAIN) trunk = n;
    if (form == LONERS) run = 1;
    int32_t *ends = rig_host(rig, n, sizeof *ends);
    for (int i = 0; i < n; i++)
        ends[i] = i < trunk ? n : min_int(n, trunk + ((i - trunk) / run + 1) * run);
    return ends;
}
