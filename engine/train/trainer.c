#include "engine/train/trainer.h"

#include <unistd.h>

#include "engine/base/log.h"
#include "engine/train/checkpoint.h"
#include "engine/train/metrics.h"
#include "engine/train/progress.h"
#include "engine/train/run_folder.h"
#include "engine/train/run_guard.h"
#include "engine/train/step.h"
#include "engine/train/validate.h"

/* One crash of a worker can cost a whole step, but this many in a row are no accident. */
enum { MAX_LOST_STEPS = 3 };

struct Trainer {
    const Agent *agent;
    int lock;
    int first_step;   /* 0 is the validation before training */
    int n_lost_steps; /* in a row, in which every episode ended in an error */
    Progress progress;
};

static bool resume(Trainer *trainer, const char *checkpoint, Error *err) {
    int step = 0;
    if (!checkpoint_read_step(&step, checkpoint, err) ||
        !checkpoint_resume(trainer->agent, checkpoint, err))
        return false;
    trainer->first_step = step + 1;
    log_info("%s %s",
             step < trainer->agent->settings->run_steps ? "resuming from"
                                                        : "nothing left to do after",
             checkpoint);
    return true;
}

bool trainer_create(Trainer **out, const Agent *agent, Error *err) {
    Trainer *trainer = NEW(Trainer);
    *trainer = (Trainer){.agent = agent, .progress = {.settings = agent->settings}};
    Settings resolved = *agent->settings; /* borrows its strings */
    resolved.lora_rank = agent->engine->adapter->rank;
    resolved.lora_alpha = agent->engine->adapter->alpha;

    char *checkpoint = NULL;
    bool ok = run_guard_lock(&trainer->lock, resolved.run_dir, err) &&
              checkpoint_find_newest(&checkpoint, resolved.run_dir, err) &&
              run_guard_check(&resolved, checkpoint != NULL, err) &&
              (!checkpoint || resume(trainer, checkpoint, err)) &&
              (trainer->first_step > resolved.run_steps ||
               run_folder_begin(&resolved, trainer->first_step, err));
    free(checkpoint);
    if (!ok) trainer_destroy(trainer);
    *out = ok ? trainer : NULL;
    return ok;
}

void trainer_destroy(Trainer *trainer) {
    if (!trainer) return;
    if (trainer->lock >= 0) close(trainer->lock);
    free(trainer);
}

static bool check_not_lost(Trainer *trainer, const Groups *groups, int step, Error *err) {
    bool is_lost = tally_groups(groups, BOTH_ARMS).n_episodes == 0;
    trainer->n_lost_steps = is_lost ? trainer->n_lost_steps + 1 : 0;
    int n_lost = trainer->n_lost_steps;
    if (n_lost < MIN(MAX_LOST_STEPS, trainer->agent->settings->run_steps)) return true;
    return error_set(err, "every episode of steps %d to %d ended in an error, such as: %s",
                     step - n_lost + 1, step, groups->items[0].episodes[0].error);
}

static bool train(Trainer *trainer, cJSON *metrics, int step, Error *err) {
    Groups groups = {0};
    bool ok = step_run(trainer->agent, &groups, metrics, step, err) &&
              run_folder_add_step(trainer->agent, &groups, step, err) &&
              check_not_lost(trainer, &groups, step, err);
    groups_free(&groups);
    return ok;
}

static bool is_due(int step, int every, const Settings *settings) {
    return step == settings->run_steps || (every && step % every == 0);
}

/* The checkpoint comes after the step's records, so that all up to it are whole. A validation that
 * scored nothing fails the run only at its end, when the training is safe. */
static bool run_step(Trainer *trainer, int step, Error *err) {
    const Agent *agent = trainer->agent;
    const Settings *settings = agent->settings;
    bool trains = step > 0,
         validates = settings->eval_every && is_due(step, settings->eval_every, settings);
    if (!trains && !validates) return true;

    cJSON *metrics = metrics_create(step);
    bool ok = (!trains || train(trainer, metrics, step, err)) &&
              (!validates || validate(agent, metrics, err)) &&
              run_folder_add_metrics(settings, metrics, err);
    if (ok) progress_show(&trainer->progress, metrics);
    ok = ok &&
         (!trains || !is_due(step, settings->run_save_every, settings) ||
          checkpoint_save(agent, step, err)) &&
         (!validates || step < settings->run_steps || validate_check_scored(metrics, err));
    cJSON_Delete(metrics);
    return ok;
}

bool trainer_run(Trainer *trainer, Error *err) {
    for (int step = trainer->first_step; step <= trainer->agent->settings->run_steps; step++)
        if (!run_step(trainer, step, err)) return false;
    return true;
}
