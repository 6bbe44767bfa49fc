#include "engine/run/recorder.h"

#include <unistd.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/run/best_checkpoint.h"
#include "engine/run/checkpoint.h"
#include "engine/run/init_copies.h"
#include "engine/run/memory_log.h"
#include "engine/run/run_config.h"
#include "engine/run/run_folder.h"
#include "engine/run/tensorboard.h"

struct Recorder {
    Run run;
    Config config; /* as config.json is to have it */
    Config stored; /* as it had it, if the run `has_steps` */
    bool has_steps;
    InitCopies copies;
    RunHistory history;
    Text history_text; /* as this job wrote it */
    BestTracker best;
    int lock;
    char *events;         /* TensorBoard's file */
    MemoryLog memory_log; /* holds the snapshot's memory */
    Snapshot snapshot;
    int saved_step;
    cJSON *unvalidated; /* see recorder_copy_unvalidated */
    int failed_step;    /* whose save failed, with `failure`; it is not tried again */
    Error failure;
};

Config recorder_resolve_config(Config config, const Adapter *adapter) {
    Config resolved = config_create_copy(config);
    if (!adapter) return resolved;
    config_set_number(resolved, "lora.rank", adapter->rank);
    config_set_number(resolved, "lora.alpha", adapter->alpha);
    return resolved;
}

static void drop_if_recorded(void *user, const cJSON *metrics, const char *line, size_t n_bytes) {
    (void)line, (void)n_bytes;
    Recorder *recorder = user;
    if (json_number(metrics, "step", 0) != recorder->saved_step) return;
    cJSON_Delete(recorder->unvalidated);
    recorder->unvalidated = NULL;
}

static bool find_unvalidated(Recorder *recorder, Error *err) {
    const char *run_dir = recorder->run.options->dir;
    AUTO_FREE char *path = checkpoint_path(run_dir, recorder->saved_step);
    return checkpoint_read_unvalidated(&recorder->unvalidated, path, err) &&
           (!recorder->unvalidated ||
            run_folder_read_metrics(run_dir, drop_if_recorded, recorder, err));
}

cJSON *recorder_copy_unvalidated(const Recorder *recorder) {
    return cJSON_Duplicate(recorder->unvalidated, true);
}

bool recorder_open(Recorder **out, int *saved_step, const Run *run, Error *err) {
    Recorder *recorder = *out = NEW(Recorder);
    Config config = recorder_resolve_config(run->config, run->state.optimiser->adapter);
    *recorder = (Recorder){.run = *run,
                           .config = config,
                           .stored = config_create_defaults(config),
                           .history = {.config = config},
                           .memory_log = {.run_dir = run->options->dir}};
    const char *run_dir = run->options->dir;
    bool ok = run_folder_lock(&recorder->lock, run_dir, err) &&
              checkpoint_find_newest(&recorder->saved_step, run_dir, err) &&
              (!recorder->saved_step || find_unvalidated(recorder, err)) &&
              run_config_check(config, recorder->saved_step > 0, err) &&
              run_config_read_stored(recorder->stored, &recorder->has_steps, run_dir, err);
    if (!ok) return false;
    init_copies_name_originals(config, recorder->stored, recorder->has_steps);
    recorder->copies = init_copies_take(&run->state, run->config, config);
    *saved_step = recorder->saved_step;
    return true;
}

void recorder_destroy(Recorder *recorder) {
    if (!recorder) return;
    if (recorder->lock >= 0) close(recorder->lock);
    config_destroy(recorder->stored);
    config_destroy(recorder->config);
    init_copies_free(&recorder->copies);
    run_history_free(&recorder->history);
    VEC_FREE(&recorder->best.scores);
    snapshot_free(&recorder->snapshot);
    memory_log_free(&recorder->memory_log);
    VEC_FREE(&recorder->history_text);
    cJSON_Delete(recorder->unvalidated);
    free(recorder->events);
    free(recorder);
}

static bool is_finished(const Recorder *recorder) {
    return recorder->saved_step - (recorder->unvalidated != NULL) >= recorder->run.options->steps;
}

int recorder_first_step(const Recorder *recorder) {
    return recorder->saved_step ? recorder->saved_step + !recorder->unvalidated : 0;
}

bool recorder_check(Recorder *recorder, Error *err) {
    const Run *run = &recorder->run;
    RunHistory *history = &recorder->history;
    return (!(recorder->has_steps || recorder->saved_step) ||
            run_history_read(history, recorder->config, run->options->dir, err)) &&
           run_history_add_start(history, &run->environment, run->embeds,
                                 recorder->has_steps ? recorder->stored : recorder->config,
                                 recorder->saved_step ? recorder->saved_step + 1 : 0, err) &&
           (recorder->saved_step < run->options->steps ||
            run_history_check_finished(history, &run->environment, recorder->saved_step, err));
}

bool recorder_has_new_validation(const Recorder *recorder) {
    return run_history_validation_digest(&recorder->history, recorder->saved_step) !=
           run_history_validation_digest(&recorder->history, recorder->saved_step + 1);
}

bool recorder_has_changed(const Recorder *recorder, const char *key) {
    return run_history_has_changed(&recorder->history, key);
}

/* The history comes first, as a run that has none yet takes its past from config.json. */
static bool write_settings(Recorder *recorder, Error *err) {
    const char *run_dir = recorder->run.options->dir;
    recorder->history_text = run_history_print(&recorder->history);
    AUTO_JSON cJSON *config = config_to_json(recorder->config);
    return file_write_in(run_dir, RUN_HISTORY_FILE, &recorder->history_text, err) &&
           json_write_in(run_dir, RUN_CONFIG_FILE, config, err);
}

bool recorder_begin(Recorder *recorder, Error *err) {
    const char *run_dir = recorder->run.options->dir;
    int step = recorder->saved_step;
    if (!best_tracker_read(&recorder->best, &recorder->history, run_dir, step ? step : -1, err) ||
        !checkpoint_clean(run_dir, err))
        return false;
    if (is_finished(recorder)) {
        /* A kill may have come between the last save and its link. */
        best_tracker_link_and_prune(&recorder->best, step, 0, true);
        return true;
    }
    run_history_announce(&recorder->history, &recorder->run.environment);
    if (!checkpoint_rewind(run_dir, step, err)) return false;
    /* First, as it may make room. */
    best_tracker_link_and_prune(&recorder->best, step, recorder->run.options->keep, false);
    bool ok = memory_log_detach(&recorder->memory_log, step + 1, err) &&
              run_folder_set_aside(run_dir, step ? step + 1 : 0, err) &&
              init_copies_write(&recorder->copies, err) && write_settings(recorder, err) &&
              run_folder_begin_metrics(run_dir, err) &&
              tensorboard_begin(&recorder->events, run_dir, recorder_first_step(recorder), err);
    init_copies_free(&recorder->copies);
    const Memory *memory = recorder->run.state.memory;
    if (ok && step && memory) memory_log_resume(&recorder->memory_log, memory, step);
    return ok;
}

static bool check_held(const Recorder *recorder, Error *err) {
    return run_folder_check_held(recorder->lock, recorder->history_text.items,
                                 recorder->run.options->dir, err);
}

static bool save(Recorder *recorder, Error *err) {
    if (!check_held(recorder, err)) return false;
    if (recorder->failed_step == recorder->snapshot.step ||
        !checkpoint_save(recorder->run.options->dir, &recorder->snapshot, &recorder->failure)) {
        recorder->failed_step = recorder->snapshot.step;
        *err = recorder->failure;
        return false;
    }
    recorder->saved_step = recorder->snapshot.step;
    if (!check_held(recorder, err)) return false;
    best_tracker_link_and_prune(&recorder->best, recorder->saved_step, recorder->run.options->keep,
                                false);
    return true;
}

/* Writes the step's records, with `metrics` unless that is NULL, and takes its snapshot. */
static bool add_records(Recorder *recorder, int step, StepOutput *result, const cJSON *metrics,
                        Error *err) {
    const Run *run = &recorder->run;
    const Memory *memory = run->state.memory;
    MemoryLog *memory_log = &recorder->memory_log;
    cJSON *memory_file = memory && step > 0 && !result->is_held
                             ? memory_log_make_file(memory_log, memory, step,
                                                    step == run->options->steps, result->episodes.n)
                             : NULL;
    StepRecord record = {&result->episodes, &result->validation,
                         memory ? memory->reflection_log : NULL, memory_file, metrics};
    if (result->is_held)
        record = (StepRecord){.validation = &result->validation, .metrics = metrics};
    bool ok = check_held(recorder, err) &&
              (!metrics || tensorboard_add(recorder->events, step, metrics, err)) &&
              run_folder_add(run->options->dir, step, &record, err);
    if (!ok || step == 0) {
        cJSON_Delete(memory_file);
        return ok;
    }
    if (memory_file) memory_log_advance(memory_log, memory_file);
    ok = snapshot_take(&recorder->snapshot, &run->state, result->params, memory_log->state.json,
                       step, err);
    result->params = NULL;
    return ok;
}

bool recorder_hold(Recorder *recorder, int step, StepOutput *result, Error *err) {
    if (!add_records(recorder, step, result, NULL, err)) return false;
    recorder->snapshot.unvalidated = cJSON_Duplicate(result->metrics, true);
    result->is_held = true;
    return true;
}

bool recorder_add(Recorder *recorder, int step, StepOutput *result, Error *err) {
    const RunOptions *options = recorder->run.options;
    if (!add_records(recorder, step, result, result->metrics, err)) return false;
    best_tracker_add(&recorder->best, result->metrics);
    if (step == 0) return true;
    if (step == recorder->saved_step) {
        best_tracker_link_and_prune(&recorder->best, step, options->keep, false);
        return true;
    }
    bool is_best = false;
    return (!result->validation.n || best_tracker_is_best(&recorder->best, &is_best, step, err)) &&
           (!(is_best || step_is_due(step, options->save_every, options)) || save(recorder, err));
}

bool recorder_save(Recorder *recorder, Error *err) {
    if (recorder->snapshot.step <= recorder->saved_step) return true;
    if (!save(recorder, err)) return false;
    log_info("saved step %d", recorder->saved_step);
    return true;
}
