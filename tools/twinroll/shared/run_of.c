#include "tools/twinroll/shared/run_of.h"

#include <libgen.h>

#include "engine/base/files.h"
#include "engine/run/run_folder.h"

/* By the names in an absolute path, which it takes. */
static char *run_above(char *path) {
    if (!path) return NULL;
    bool is_best = text_equal(basename(path), "best");
    char *parent = dirname(path);
    char *run = text_ends_with(parent, "/checkpoints") ? dirname(parent) : is_best ? parent : NULL;
    run = run && folder_has(run, RUN_CONFIG_FILE) ? alloc_string(run) : NULL;
    free(path);
    return run;
}

char *run_of_checkpoint(const char *checkpoint) {
    char *run = run_above(realpath(checkpoint, NULL));
    return run ? run : run_above(path_absolute(checkpoint));
}
