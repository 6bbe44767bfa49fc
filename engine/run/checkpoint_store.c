#include "engine/run/checkpoint_store.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <unistd.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/run/run_folder.h"

#define FOLDER "checkpoints"
#define SCRATCH FOLDER "/.partial"
#define REMOVED ".removed"
#define FORMER_BEST "former-best"

char *checkpoint_store_path(const char *run_dir, int step) {
    return run_folder_step_path(run_dir, FOLDER, step, "");
}

bool checkpoint_store_list(Ids *steps, const char *run_dir, Error *err) {
    return run_folder_list(steps, run_dir, FOLDER, "", err);
}

bool checkpoint_store_find(int *step, const char *run_dir, Error *err) {
    Ids steps = {0};
    bool ok = checkpoint_store_list(&steps, run_dir, err), is_damaged = ok;
    *step = 0;
    while (is_damaged && steps.n) {
        *step = steps.items[--steps.n];
        char *path = checkpoint_store_path(run_dir, *step);
        ok = checkpoint_verify(path, &is_damaged, err);
        if (is_damaged && steps.n) log_warning("%s. Taking the one before it", err->message);
        free(path);
    }
    VEC_FREE(&steps);
    if (!ok && is_damaged) return error_wrap(err, "no checkpoint is whole");
    return ok;
}

/* The RUN of RUN/checkpoints/NAME or RUN/best, by the names in an absolute path, which it takes. */
static char *run_above(char *path) {
    if (!path) return NULL;
    bool is_best = text_equal(basename(path), "best");
    char *parent = dirname(path);
    char *run = text_ends_with(parent, "/" FOLDER) ? dirname(parent) : is_best ? parent : NULL;
    run = run && folder_has(run, RUN_CONFIG_FILE) ? alloc_string(run) : NULL;
    free(path);
    return run;
}

bool checkpoint_find(FoundCheckpoint *found, const char *folder, bool resolves, Error *err) {
    *found = (FoundCheckpoint){0};
    char *path = resolves ? realpath(folder, NULL) : alloc_string(folder);
    if (!path) return error_set(err, "cannot read %s: %s", folder, strerror(errno));
    if (!checkpoint_is_one(path)) {
        found->run_dir = path;
        if (!checkpoint_store_find(&found->step, path, err)) return false;
        if (found->step) found->path = checkpoint_store_path(path, found->step);
        return !found->path || checkpoint_read_step(&found->step, found->path, err);
    }
    found->path = path;
    /* `best` is a link until a copy follows it, and `checkpoints` may lead to another disk. */
    found->run_dir = run_above(realpath(path, NULL));
    if (!found->run_dir) found->run_dir = run_above(path_absolute(folder));
    return checkpoint_verify(path, &(bool){0}, err) &&
           checkpoint_read_step(&found->step, path, err);
}

bool checkpoint_store_add(const char *run_dir, const Snapshot *snapshot, Error *err) {
    char *scratch = path_join(run_dir, SCRATCH);
    char *path = checkpoint_store_path(run_dir, snapshot->step);
    bool ok = path_remove(scratch, err) && folder_make(scratch, err) &&
              checkpoint_write(snapshot, scratch, err) && path_rename(scratch, path, err);
    if (!ok) path_remove(scratch, &(Error){0}); /* a full disk needs the room */
    free(path);
    free(scratch);
    return ok || error_wrap(err, "cannot save step %d", snapshot->step);
}

static bool add_suffix(const char *run_dir, int step, const char *suffix, Error *err) {
    char *path = checkpoint_store_path(run_dir, step);
    char *to = run_folder_step_path(run_dir, FOLDER, step, suffix);
    for (int n = 2; path_exists(to); n++) {
        free(to);
        to = text_format("%s%s-%d", path, suffix, n);
    }
    bool ok = path_rename(path, to, err);
    free(path);
    free(to);
    return ok;
}

/* As many as it can. */
static bool finish_removing(const char *run_dir, Error *err) {
    Ids steps = {0};
    bool ok = run_folder_list(&steps, run_dir, FOLDER, REMOVED, err);
    for (size_t i = 0; i < steps.n; i++) {
        char *path = run_folder_step_path(run_dir, FOLDER, steps.items[i], REMOVED);
        ok &= path_remove(path, err);
        free(path);
    }
    VEC_FREE(&steps);
    return ok;
}

bool checkpoint_store_clean(const char *run_dir, Error *err) {
    finish_removing(run_dir, &(Error){0}); /* pruning tries again, and warns */
    char *scratch = path_join(run_dir, SCRATCH);
    bool ok = path_remove(scratch, err);
    free(scratch);
    return ok;
}

bool checkpoint_store_rewind(const char *run_dir, int step, Error *err) {
    Ids steps = {0};
    bool ok = checkpoint_store_list(&steps, run_dir, err);
    for (size_t i = 0; ok && i < steps.n; i++)
        ok = steps.items[i] <= step || add_suffix(run_dir, steps.items[i], ".damaged", err);
    VEC_FREE(&steps);
    return ok;
}

int checkpoint_store_read_best(const char *run_dir) {
    char *link = path_join(run_dir, "best"), target[PATH_MAX] = "";
    bool is_link = path_exists(link) && readlink(link, target, sizeof target - 1) > 0;
    free(link);
    const char *dash = is_link ? strrchr(target, '-') : NULL;
    return dash ? (int)strtol(dash + 1, NULL, 10) : 0;
}

bool checkpoint_store_mark_former_best(const char *run_dir, int step, Error *err) {
    char *folder = path_join(run_dir, FORMER_BEST);
    char *path = run_folder_step_path(run_dir, FORMER_BEST, step, "");
    bool ok = folder_make(folder, err) && file_write(path, "", 0, err);
    if (ok) log_info("step %d was the best, and is kept while %s is there", step, path);
    free(path);
    free(folder);
    return ok;
}

bool checkpoint_store_list_former_bests(Ids *steps, const char *run_dir, Error *err) {
    return run_folder_list(steps, run_dir, FORMER_BEST, "", err);
}

void checkpoint_store_link_best(const char *run_dir, int step) {
    char *link = path_join(run_dir, "best"), *target = checkpoint_store_path(".", step);
    char now[64] = "";
    bool is_link = readlink(link, now, sizeof now - 1) > 0;
    Error err;
    bool ok = is_link || !path_exists(link) || error_set(&err, "%s is no link, so it stays", link);
    if (step && !text_equal(now, target) && !(ok && link_write(link, target, &err))) {
        log_warning("%s; the best checkpoint is that of step %d", err.message, step);
        step = 0;
    }
    if (!step && is_link) unlink(link);
    free(target);
    free(link);
}

void checkpoint_store_prune(const char *run_dir, int n_kept, const Ids *bests) {
    Ids steps = {0};
    Error err;
    bool ok = checkpoint_store_list(&steps, run_dir, &err);
    for (size_t i = 0; n_kept && i < steps.n && steps.n - i > (size_t)n_kept; i++)
        if (!ids_have(bests, steps.items[i]))
            ok &= add_suffix(run_dir, steps.items[i], REMOVED, &err);
    ok &= finish_removing(run_dir, &err);
    if (!ok) log_warning("an old checkpoint stays for now: %s", err.message);
    VEC_FREE(&steps);
}
