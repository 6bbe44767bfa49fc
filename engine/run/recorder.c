#include "engine/run/recorder.h"

#include <unistd.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/run/checkpoint_store.h"
#include "engine/run/origins.h"
#include "engine/run/ranking.h"
#include "engine/run/run_folder.h"
#include "engine/run/run_guard.h"
#include "engine/run/tensorboard.h"

struct Recorder {
    Run run;
    Config config; /* as config.json is to have it */
    Config stored; /* as it had it, if the run `has_steps` */
    bool has_steps;
    Origins origins;
    RunHistory history;
    char *history_text; /* as this job wrote it */
    Ranking ranking;
    int lock;
    char *events; /* TensorBoard's file */
    Snapshot snapshot;
    int saved_step;
    int failed_step; /* whose save failed, with `failure`; it is not tried again */
    Error failure;
    int linked_step;
};

Config recorder_resolve_config(Config config, const Adapter *adapter) {
    Config resolved = config_create_copy(config);
    config_set_number(resolved, "lora.rank", adapter->rank);
    config_set_number(resolved, "lora.alpha", adapter->alpha);
    return resolved;
}

bool recorder_open(Recorder **out, int *saved_step, const Run *run, Error *err) {
    Recorder *recorder = *out = NEW(Recorder);
    Config config = recorder_resolve_config(run->config, run->state.optimiser->adapter);
    *recorder = (Recorder){.run = *run,
                           .config = config,
                           .stored = config_create_defaults(config),
                           .history = {.config = config},
                           .linked_step = -1};
    const char *run_dir = run->options->dir;
    bool ok = run_guard_lock(&recorder->lock, run_dir, err) &&
              checkpoint_store_find(&recorder->saved_step, run_dir, err) &&
              run_guard_check(config, recorder->saved_step > 0, err) &&
              run_guard_read_stored(recorder->stored, &recorder->has_steps, run_dir, err);
    if (!ok) return false;
    origins_name(config, recorder->stored, recorder->has_steps);
    recorder->origins = origins_take(&run->state, run->config, config);
    *saved_step = recorder->saved_step;
    return true;
}

void recorder_destroy(Recorder *recorder) {
    if (!recorder) return;
    if (recorder->lock >= 0) close(recorder->lock);
    config_destroy(recorder->stored);
    config_destroy(recorder->config);
    origins_free(&recorder->origins);
    run_history_free(&recorder->history);
    VEC_FREE(&recorder->ranking);
    snapshot_free(&recorder->snapshot);
    free(recorder->history_text);
    free(recorder->events);
    free(recorder);
}

static bool is_finished(const Recorder *recorder) {
    return recorder->saved_step >= recorder->run.options->steps;
}

static int next_step(const Recorder *recorder) {
    return recorder->saved_step ? recorder->saved_step + 1 : 0;
}

bool recorder_check(Recorder *recorder, Error *err) {
    const Run *run = &recorder->run;
    RunHistory *history = &recorder->history;
    return (!(recorder->has_steps || recorder->saved_step) ||
            run_history_read(history, recorder->config, run->options->dir, err)) &&
           run_history_add_start(history, &run->environment, run->embeds,
                                 recorder->has_steps ? recorder->stored : recorder->config,
                                 next_step(recorder), err) &&
           (!is_finished(recorder) ||
            run_history_check_idle(history, &run->environment, recorder->saved_step, err));
}

/* Of the checkpoints and `unsaved_step`. Appends those of earlier series to `bests` as well. */
static bool find_best(const Recorder *recorder, int *best, Ids *bests, int unsaved_step,
                      Error *err) {
    Ids steps = {0};
    bool ok = checkpoint_store_list(&steps, recorder->run.options->dir, err);
    if (unsaved_step) VEC_PUSH(&steps, unsaved_step);
    *best = ranking_find_best(&recorder->ranking, &steps, bests);
    VEC_FREE(&steps);
    return ok;
}

/* `n_kept` is as run.keep. What was once the best stays, unless the ranking shows it beaten. */
static void tidy(Recorder *recorder, int n_kept, bool is_idle) {
    const char *run_dir = recorder->run.options->dir;
    const Ranking *ranking = &recorder->ranking;
    Ids bests = {0}, former = {0};
    Error err;
    int best = 0, linked = checkpoint_store_read_best(run_dir);
    bool ok = find_best(recorder, &best, &bests, 0, &err);
    bool is_unjudged =
        linked && linked <= recorder->saved_step && !ranking_can_judge(ranking, linked);
    if (is_unjudged && (is_idle || !best)) {
        best = linked;
        VEC_PUSH(&bests, linked);
    }
    if (ok && linked != best && (is_unjudged || ids_have(&bests, linked)))
        ok = checkpoint_store_mark_former_best(run_dir, linked, &err);
    if (ok && checkpoint_store_list_former_bests(&former, run_dir, &err)) {
        for (size_t i = 0; i < former.n; i++)
            if (!ranking_can_judge(ranking, former.items[i])) VEC_PUSH(&bests, former.items[i]);
        if (recorder->linked_step != best) checkpoint_store_link_best(run_dir, best);
        recorder->linked_step = best;
        checkpoint_store_prune(run_dir, n_kept, &bests);
    } else {
        log_warning("best, and old checkpoints, stay as they are for now: %s", err.message);
    }
    VEC_FREE(&former);
    VEC_FREE(&bests);
}

/* The history comes first, as a run that has none yet takes its past from config.json. */
static bool write_settings(Recorder *recorder, Error *err) {
    const char *run_dir = recorder->run.options->dir;
    char *path = path_join(run_dir, RUN_HISTORY_FILE);
    char *text = recorder->history_text = run_history_print(&recorder->history);
    cJSON *config = config_to_json(recorder->config);
    bool ok = file_write(path, text, strlen(text), err) &&
              json_write_in(run_dir, RUN_CONFIG_FILE, config, err);
    cJSON_Delete(config);
    free(path);
    return ok;
}

bool recorder_begin(Recorder *recorder, Error *err) {
    const char *run_dir = recorder->run.options->dir;
    int step = recorder->saved_step;
    if (!ranking_read(&recorder->ranking, &recorder->history, run_dir, step ? step : -1, err) ||
        !checkpoint_store_clean(run_dir, err))
        return false;
    if (is_finished(recorder)) {
        tidy(recorder, 0, true); /* a kill may have come between the last save and its link */
        return true;
    }
    run_history_announce(&recorder->history, &recorder->run.environment);
    if (!checkpoint_store_rewind(run_dir, step, err)) return false;
    tidy(recorder, recorder->run.options->keep, false); /* first, as it may make room */
    bool ok = run_folder_set_aside(run_dir, next_step(recorder), err) &&
              origins_write(&recorder->origins, run_dir, err) && write_settings(recorder, err) &&
              run_folder_begin_metrics(run_dir, err) &&
              tensorboard_begin(&recorder->events, run_dir, next_step(recorder), err);
    origins_free(&recorder->origins);
    return ok;
}

static bool check_held(const Recorder *recorder, Error *err) {
    return run_guard_check_held(recorder->lock, recorder->history_text, recorder->run.options->dir,
                                err);
}

static bool save(Recorder *recorder, Error *err) {
    if (!check_held(recorder, err)) return false;
    if (recorder->failed_step == recorder->snapshot.step ||
        !checkpoint_store_add(recorder->run.options->dir, &recorder->snapshot,
                              &recorder->failure)) {
        recorder->failed_step = recorder->snapshot.step;
        *err = recorder->failure;
        return false;
    }
    recorder->saved_step = recorder->snapshot.step;
    if (!check_held(recorder, err)) return false;
    tidy(recorder, recorder->run.options->keep, false);
    return true;
}

bool recorder_add(Recorder *recorder, int step, const Text *episodes, const Text *validation,
                  const cJSON *metrics, Error *err) {
    const Run *run = &recorder->run;
    const Memory *memory = run->state.memory;
    cJSON *state = memory && step > 0 ? memory->save(memory) : NULL;
    StepRecord record = {episodes, validation, state, metrics};
    bool ok = check_held(recorder, err) && tensorboard_add(recorder->events, step, metrics, err) &&
              run_folder_add(run->options->dir, step, &record, err);
    if (ok) ranking_add(&recorder->ranking, &recorder->history, metrics);
    if (!ok || step == 0) {
        cJSON_Delete(state);
        return ok;
    }
    Ids bests = {0};
    int best = 0;
    ok = snapshot_take(&recorder->snapshot, &run->state, state, step, err) &&
         (!validation->n || find_best(recorder, &best, &bests, step, err));
    VEC_FREE(&bests);
    return ok && (!(best == step || step_is_due(step, run->options->save_every, run->options)) ||
                  save(recorder, err));
}

bool recorder_save(Recorder *recorder, Error *err) {
    if (recorder->snapshot.step <= recorder->saved_step) return true;
    if (!save(recorder, err)) return false;
    log_info("saved step %d", recorder->saved_step);
    return true;
}
