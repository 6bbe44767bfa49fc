#include "tools/twinroll/doctor/disk.h"

#include <errno.h>
#include <libgen.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "engine/base/files.h"
#include "engine/run/checkpoint.h"
#include "engine/run/recorder.h"

enum { ARRAYS_PER_CHECKPOINT = 3 /* the adapter and AdamW's moments */, BYTES_PER_TOKEN = 4 };

static const double GIB = 1 << 30;

/* Goes by the nearest folder that exists, as the rest would be made in it. */
static bool measure_room(double *free_gib, const char *folder, Error *err) {
    char *path = path_absolute(folder), *nearest = path;
    while (lstat(nearest, &(struct stat){0}) != 0 && strlen(nearest) > 1)
        nearest = dirname(nearest);
    struct statvfs disk;
    bool ok = (path_is_folder(nearest) || error_set(err, "%s is not a folder", nearest)) &&
              ((access(nearest, W_OK | X_OK) == 0 && statvfs(nearest, &disk) == 0) ||
               error_set(err, "cannot write in %s: %s", nearest, strerror(errno)));
    if (ok) *free_gib = (double)disk.f_bavail * (double)disk.f_frsize / GIB;
    free(path);
    return ok;
}

void disk_survey(Findings *findings, const char *folder, const char *purpose, const char *remedy) {
    double free_gib = 0;
    Error err;
    if (!measure_room(&free_gib, folder, &err))
        findings_add(findings, VERDICT_NOTE, "disk", "%s\nFor %s, %s.", err.message, purpose,
                     remedy);
    else if (free_gib < 1)
        findings_add(findings, VERDICT_NOTE, "disk", "only %.2f GiB free in %s\nFor %s, %s.",
                     free_gib, folder, purpose, remedy);
    else
        findings_add(findings, VERDICT_OK, "disk", "%.1f GiB free in %s, for %s", free_gib, folder,
                     purpose);
}

/* The most that will be there at once, beyond those that are there now. The best is kept too, and
 * an old one goes only once a new one is whole. */
static int count_checkpoints(const Settings *settings, int saved_step) {
    int n_saves = 0;
    for (int step = saved_step + 1; step <= settings->engine.run.steps; step++)
        n_saves += step_is_due(step, settings->engine.run.save_every, &settings->engine.run) ||
                   step_is_due(step, settings->engine.eval.every, &settings->engine.run);
    if (!settings->engine.run.keep) return n_saves;
    Ids steps = {0};
    checkpoint_list(&steps, settings->engine.run.dir, &(Error){0});
    int n_more = settings->engine.run.keep + (settings->engine.eval.every > 0) - (int)steps.n;
    VEC_FREE(&steps);
    return MIN(n_saves, MAX(n_more, 0) + 1);
}

/* If every episode takes all its turns, and each turn all its tokens. */
static double estimate_episodes_gib(const Settings *settings, int saved_step) {
    double n_turns = (double)MAX(settings->engine.run.steps - saved_step, 0) *
                     settings->engine.rollout.tasks * settings->engine.rollout.group *
                     settings->engine.rollout.max_turns;
    return n_turns *
           (settings->engine.rollout.max_prompt_tokens +
            settings->engine.rollout.max_response_tokens) *
           BYTES_PER_TOKEN / GIB;
}

void disk_check_run(Findings *findings, const Settings *settings, int saved_step, size_t n_params) {
    double free_gib = 0;
    Error err;
    if (!measure_room(&free_gib, settings->engine.run.dir, &err)) {
        findings_add(findings, VERDICT_PROBLEM, "disk", "%s\nChoose another run.dir.", err.message);
        return;
    }
    if (!n_params) {
        findings_add(findings, VERDICT_NOTE, "disk",
                     "%.1f GiB free; the size of a checkpoint depends on the model", free_gib);
        return;
    }
    int n_checkpoints = count_checkpoints(settings, saved_step);
    double each_gib = (double)(ARRAYS_PER_CHECKPOINT * n_params * sizeof(float)) / GIB;
    double saved_gib = n_checkpoints * each_gib;
    double episodes_gib = estimate_episodes_gib(settings, saved_step);
    Verdict verdict = free_gib < saved_gib                  ? VERDICT_PROBLEM
                      : free_gib < saved_gib + episodes_gib ? VERDICT_NOTE
                                                            : VERDICT_OK;
    findings_add(
        findings, verdict, "disk",
        "%.1f GiB free, for up to %.2f GiB of checkpoints (%d of %.1f MiB) and up to about "
        "%.2f GiB of episodes%s",
        free_gib, saved_gib, n_checkpoints, each_gib * 1024, episodes_gib,
        verdict == VERDICT_OK
            ? ""
            : "\nMake room, choose another run.dir, or keep fewer checkpoints (run.keep).");
}
