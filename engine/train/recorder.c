#include "engine/train/recorder.h"

#include <math.h>
#include <unistd.h>

#include "engine/base/log.h"
#include "engine/train/checkpoint_store.h"
#include "engine/train/run_folder.h"
#include "engine/train/run_guard.h"
#include "engine/train/tensorboard.h"

struct Recorder {
    const Agent *agent;
    Settings settings; /* as resolved; borrows the agent's strings */
    int lock;
    char *events; /* TensorBoard's file */
    Snapshot snapshot;
    int saved_step;
    int failed_step; /* whose save failed, with `failure`; it is not tried again */
    Error failure;
    int best_step, linked_step;
    double best_success, best_score;
};

bool step_is_due(int step, int every, const Settings *settings) {
    return step == settings->run_steps || (every && step % every == 0);
}

bool recorder_open(Recorder **out, int *saved_step, const Agent *agent, Error *err) {
    Recorder *recorder = *out = NEW(Recorder);
    *recorder = (Recorder){.agent = agent,
                           .settings = engine_resolve_settings(agent->engine),
                           .linked_step = -1,
                           .best_success = -1};
    const Settings *settings = &recorder->settings;
    bool ok = run_guard_lock(&recorder->lock, settings->run_dir, err) &&
              checkpoint_store_find(&recorder->saved_step, settings->run_dir, err) &&
              run_guard_check(settings, recorder->saved_step > 0, err);
    *saved_step = recorder->saved_step;
    return ok;
}

void recorder_destroy(Recorder *recorder) {
    if (!recorder) return;
    if (recorder->lock >= 0) close(recorder->lock);
    snapshot_free(&recorder->snapshot);
    free(recorder->events);
    free(recorder);
}

/* By success, then by score, and then the earliest. Returns whether this step is the best now. */
static bool rank_step(Recorder *recorder, int step, const cJSON *metrics) {
    double success = json_number(metrics, "val/success", NAN);
    double score = json_number(metrics, "val/score", 0);
    if (!(success > recorder->best_success ||
          (success == recorder->best_success && score > recorder->best_score)))
        return false;
    recorder->best_step = step;
    recorder->best_success = success;
    recorder->best_score = score;
    return true;
}

typedef struct {
    Recorder *recorder;
    Ids steps; /* that have a checkpoint */
    size_t next;
} Review;

static void rank_if_saved(void *user, const cJSON *metrics, const char *line, size_t n_bytes) {
    (void)line, (void)n_bytes;
    Review *review = user;
    double step = json_number(metrics, "step", 0);
    while (review->next < review->steps.n && review->steps.items[review->next] < step)
        review->next++;
    if (review->next < review->steps.n && review->steps.items[review->next] == step)
        rank_step(review->recorder, (int)step, metrics);
}

static bool find_best(Recorder *recorder, Error *err) {
    const char *run_dir = recorder->settings.run_dir;
    Review review = {.recorder = recorder};
    bool ok = checkpoint_store_list(&review.steps, run_dir, err) &&
              run_folder_read_metrics(run_dir, rank_if_saved, &review, err);
    VEC_FREE(&review.steps);
    return ok;
}

static void tidy(Recorder *recorder) {
    const Settings *settings = &recorder->settings;
    if (recorder->linked_step != recorder->best_step)
        checkpoint_store_link_best(settings->run_dir, recorder->best_step);
    recorder->linked_step = recorder->best_step;
    checkpoint_store_prune(settings->run_dir, settings->run_keep, recorder->best_step);
}

bool recorder_begin(Recorder *recorder, Error *err) {
    const Settings *settings = &recorder->settings;
    int step = recorder->saved_step;
    if (!checkpoint_store_rewind(settings->run_dir, step, err) || !find_best(recorder, err))
        return false;
    tidy(recorder); /* first, as it may make room */
    int next_step = step ? step + 1 : 0;
    return step >= settings->run_steps ||
           (run_folder_begin(settings, next_step, err) &&
            tensorboard_begin(&recorder->events, settings->run_dir, next_step, err));
}

static bool save(Recorder *recorder, Error *err) {
    if (recorder->failed_step == recorder->snapshot.step ||
        !checkpoint_store_add(recorder->settings.run_dir, &recorder->snapshot,
                              &recorder->failure)) {
        recorder->failed_step = recorder->snapshot.step;
        *err = recorder->failure;
        return false;
    }
    recorder->saved_step = recorder->snapshot.step;
    tidy(recorder);
    return true;
}

bool recorder_add(Recorder *recorder, int step, const Text *episodes, const cJSON *metrics,
                  Error *err) {
    const Settings *settings = &recorder->settings;
    const Memory *memory = recorder->agent->memory;
    cJSON *state = memory && step > 0 ? memory->save(memory) : NULL;
    bool ok = tensorboard_add(recorder->events, step, metrics, err) &&
              run_folder_add(settings->run_dir, step, &(StepRecord){episodes, state, metrics}, err);
    if (!ok || step == 0) {
        cJSON_Delete(state);
        return ok;
    }
    if (!snapshot_take(&recorder->snapshot, recorder->agent->engine, state, step, err))
        return false;
    bool is_best = rank_step(recorder, step, metrics);
    return !(is_best || step_is_due(step, settings->run_save_every, settings)) ||
           save(recorder, err);
}

bool recorder_save(Recorder *recorder, Error *err) {
    if (recorder->snapshot.step <= recorder->saved_step) return true;
    if (!save(recorder, err)) return false;
    log_info("saved step %d", recorder->saved_step);
    return true;
}
