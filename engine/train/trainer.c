#include "engine/train/trainer.h"

#include "engine/base/log.h"
#include "engine/train/checkpoint.h"
#include "engine/train/metrics.h"
#include "engine/train/progress.h"
#include "engine/train/run_folder.h"
#include "engine/train/step.h"
#include "engine/train/validate.h"

/* Step 0 is the validation before training. */
static int first_step(int n_done) { return n_done ? n_done + 1 : 0; }

bool trainer_prepare(const Agent *agent, int *n_done, Error *err) {
    const Settings *settings = agent->settings;
    char *checkpoint = NULL;
    *n_done = 0;
    bool ok = checkpoint_find_newest(&checkpoint, settings->run_dir, err) &&
              run_folder_check(settings, checkpoint != NULL, err);
    if (ok && checkpoint) {
        ok = checkpoint_read_step(n_done, checkpoint, err) &&
             checkpoint_resume(agent, checkpoint, err);
        if (ok)
            log_info("%s %s",
                     *n_done < settings->run_steps ? "resuming from" : "nothing left to do after",
                     checkpoint);
    }
    free(checkpoint);
    return ok &&
           (*n_done >= settings->run_steps || run_folder_begin(settings, first_step(*n_done), err));
}

static bool is_due(int step, int every, const Settings *settings) {
    return step == settings->run_steps || (every && step % every == 0);
}

/* The checkpoint comes last, so that all records of the steps up to it are whole. */
static bool run_step(const Agent *agent, Progress *progress, int step, Error *err) {
    const Settings *settings = agent->settings;
    bool trains = step > 0,
         validates = settings->eval_every && is_due(step, settings->eval_every, settings);
    if (!trains && !validates) return true;

    Groups groups = {0};
    cJSON *metrics = metrics_create(step);
    bool ok = !trains || (step_run(agent, &groups, metrics, step, err) &&
                          run_folder_add_step(agent, &groups, step, err));
    groups_free(&groups);
    ok = ok && (!validates || validate(agent, metrics, err)) &&
         run_folder_add_metrics(settings, metrics, err);
    if (ok) progress_show(progress, metrics);
    cJSON_Delete(metrics);
    return ok && (!trains || !is_due(step, settings->run_save_every, settings) ||
                  checkpoint_save(agent, step, err));
}

bool trainer_run(const Agent *agent, int n_done, Error *err) {
    Progress progress = {.settings = agent->settings};
    for (int step = first_step(n_done); step <= agent->settings->run_steps; step++)
        if (!run_step(agent, &progress, step, err)) return false;
    return true;
}
