#include "engine/train/trainer.h"

#include "engine/base/log.h"
#include "engine/base/secret.h"
#include "engine/run/best_checkpoint.h"
#include "engine/run/checkpoint.h"
#include "engine/run/progress.h"
#include "engine/run/recorder.h"
#include "engine/run/run_folder.h"
#include "engine/train/metrics.h"
#include "engine/train/replicas.h"
#include "engine/train/validate.h"

struct Trainer {
    const RolloutContext *context;
    Config config;
    Watchdog *watchdog;
    Recorder *recorder;         /* on rank 0 only */
    ShardSaver *saver;          /* if all weights are trained */
    int saved_step, first_step; /* see recorder_first_step */
    bool skips_validation;      /* of the saved step, since its settings are no longer these */
    Progress progress;
};

/* NULL if all weights are trained. */
static float *download_adapter(const Engine *engine) {
    const Adapter *adapter = engine->policy.adapter;
    return adapter ? adapter_download(adapter, adapter->params) : NULL;
}

/* Rank 0 looks at an adapter for all, and each rank at its own shard. */
static bool check_divergence(bool *has_diverged, const Engine *engine, const float *params,
                             Error *err) {
    *has_diverged = false;
    return (params && cluster_rank(engine->cluster) > 0) ||
           checkpoint_check_divergence(has_diverged, &engine->optimiser,
                                       &engine->options->optimiser, params, err);
}

static bool check_resumable(const Engine *engine, const char *path, Error *err) {
    AUTO_FREE float *params = download_adapter(engine);
    bool has_diverged = false;
    return check_divergence(&has_diverged, engine, params, err) &&
           (!has_diverged ||
            error_set(err, "%s has diverged: move it away to resume from the one before", path));
}

static bool is_unvalidated(const Trainer *trainer) {
    return trainer->saved_step && trainer->first_step == trainer->saved_step;
}

static bool resume(const Trainer *trainer, const Run *run, Error *err) {
    const EngineOptions *options = trainer->context->options;
    AUTO_FREE char *path = checkpoint_path(options->run.dir, trainer->saved_step);
    bool goes_on = trainer->saved_step < options->run.steps;
    bool ok = checkpoint_resume(&run->state, path, config_text(run->config, "api.key_env"), err) &&
              (!goes_on || check_resumable(trainer->context->engine, path, err));
    if (ok)
        log_info("%s %s",
                 goes_on || is_unvalidated(trainer) ? "resuming from" : "nothing left to do after",
                 path);
    return ok;
}

static bool save_at_end(void *recorder, Error *err) { return recorder_save(recorder, err); }

static void before_change(void *saver) { shard_saver_enter(saver); }

bool trainer_create(Trainer **out, const RolloutContext *context, Config config,
                    const EnvInputs *environment, Watchdog *watchdog, Error *err) {
    Trainer *trainer = *out = NEW(Trainer);
    *trainer = (Trainer){.context = context,
                         .config = config,
                         .watchdog = watchdog,
                         .progress = {.options = &context->options->run,
                                      .validate_every = context->options->eval.every,
                                      .has_memory = memory_is_recalled(context->memory)}};
    Engine *engine = context->engine;
    trainer->saver = shard_saver_create(&engine->optimiser, watchdog, context->options->run.dir);
    engine->learner.before_change = before_change;
    engine->learner.user = trainer->saver;
    Run run = {.options = &context->options->run,
               .config = config,
               .state = {&engine->optimiser, trainer->saver, context->memory,
                         &engine->success_signals, &engine->packed_backlog},
               .environment = *environment,
               .embeds = engine->embedder != NULL};
    if (cluster_rank(context->cluster) == 0 &&
        !recorder_open(&trainer->recorder, &trainer->saved_step, &run, err))
        return false;
    cluster_broadcast(context->cluster, &trainer->saved_step, sizeof trainer->saved_step);
    if (trainer->recorder) trainer->first_step = recorder_first_step(trainer->recorder);
    cluster_broadcast(context->cluster, &trainer->first_step, sizeof trainer->first_step);
    if ((trainer->saved_step && !resume(trainer, &run, err)) ||
        !replicas_check_state(context, NULL, err))
        return false;
    if (!trainer->recorder) {
        if (trainer->saver) watchdog_on_end(watchdog, shard_saver_write_own, trainer->saver);
        return true;
    }
    if (!recorder_check(trainer->recorder, err)) return false;
    watchdog_on_end(watchdog, save_at_end, trainer->recorder);
    return true;
}

void trainer_destroy(Trainer *trainer) {
    if (!trainer) return;
    watchdog_on_end(trainer->watchdog, NULL, NULL);
    trainer->context->engine->learner.before_change = NULL;
    recorder_destroy(trainer->recorder);
    free(trainer->saver);
    free(trainer);
}

/* One download of an adapter serves both checks and the snapshot, which a step that fails here
 * never reaches. */
static bool check_weights(const RolloutContext *context, StepOutput *result, Error *err) {
    bool has_diverged = false;
    result->params = download_adapter(context->engine);
    if (!check_divergence(&has_diverged, context->engine, result->params, err)) return false;
    if (has_diverged)
        return error_set(err, "training has diverged, so this step is not saved: resume with a "
                              "lower train.lr, or in sft a lower sft.lr");
    return replicas_check_state(context, result->params, err);
}

static bool train(const RolloutContext *context, Algorithm *algorithm, StepOutput *result, int step,
                  Error *err) {
    cJSON *metrics = result->metrics;
    double start = clock_seconds(), cpu_start = clock_cpu_seconds();
    ClusterUse before = cluster_use(context->cluster);
    Device *device = context->engine->policy.decoder->device;
    PhaseTimes earlier = device->queue.read_phases(device);
    if (!algorithm->step(algorithm, &result->episodes, metrics, step, err) ||
        !check_weights(context, result, err))
        return error_wrap(err, "in step %d", step);
    metrics_add_ranks(metrics, context->engine, before);
    metrics_add_phases(metrics, device, &earlier);
    metrics_add(metrics, "time/step", clock_seconds() - start);
    metrics_add(metrics, "time/cpu", clock_cpu_seconds() - cpu_start);
    return true;
}

static bool record(Trainer *trainer, int step, StepOutput *result, bool is_finished, Error *err) {
    shard_saver_enter(trainer->saver);
    if (trainer->recorder) {
        watchdog_hold(trainer->watchdog);
        bool ok =
            (is_finished ? recorder_add : recorder_hold)(trainer->recorder, step, result, err);
        if (ok && is_finished) progress_show(&trainer->progress, result->metrics);
        watchdog_release(trainer->watchdog);
        if (!ok) return false;
    }
    shard_saver_leave(trainer->saver);
    return true;
}

/* Step 0 is the validation before training. One that scored nothing fails the run only at its end,
 * when the training is safe. */
static bool run_step(Trainer *trainer, Algorithm *algorithm, int step, Error *err) {
    const RolloutContext *context = trainer->context;
    const EngineOptions *options = context->options;
    bool validates = options->eval.every && step_is_due(step, options->eval.every, &options->run);
    if (step == 0 && !validates) return true;
    if (step == trainer->saved_step && trainer->skips_validation) validates = false;

    progress_begin_step(&trainer->progress, step);
    StepOutput result = {.is_held = step > 0 && step == trainer->saved_step};
    result.metrics = result.is_held && trainer->recorder
                         ? recorder_copy_unvalidated(trainer->recorder)
                         : metrics_create(step);
    bool trains = step > trainer->saved_step;
    bool is_judged = trainer->recorder && validates && step == options->run.steps;
    bool ok =
        (!trains || train(context, algorithm, &result, step, err)) &&
        (!(trains && validates && trainer->saver) || record(trainer, step, &result, false, err)) &&
        (!validates || validate(context, &result.validation, result.metrics, err)) &&
        record(trainer, step, &result, true, err) &&
        (!is_judged || validate_check_scored(result.metrics, err));
    cJSON_Delete(result.metrics);
    VEC_FREE(&result.validation);
    VEC_FREE(&result.episodes);
    free(result.params);
    return ok;
}

/* Other ranks' shards are for the watchdogs to save, once they hear of the failure. */
static void save_after_failure(const Trainer *trainer, const Error *cause) {
    if (trainer->saver && trainer->context->cluster) return;
    if (shard_saver_is_critical(trainer->saver)) {
        log_warning(
            "the weights were being updated or saved, so the run will go on from its newest "
            "checkpoint, or from the start if it has none");
        return;
    }
    Error err;
    watchdog_hold(trainer->watchdog);
    if (!recorder_save(trainer->recorder, &err) && !text_equal(err.message, cause->message))
        log_warning("%s", err.message);
    watchdog_release(trainer->watchdog);
}

/* So that `export` need not start the environment. A finished run stays as it is. */
static bool write_prompt_format(const Trainer *trainer, Error *err) {
    const RolloutContext *context = trainer->context;
    const RunOptions *run = &context->options->run;
    if (!context->env || trainer->saved_step >= run->steps) return true;
    Prompter prompter = rollout_context_prompter(context);
    AUTO_JSON cJSON *format = prompt_describe_format(&prompter);
    secret_hide_keys(format, config_text(trainer->config, "api.key_env"));
    return json_write_in(run->dir, RUN_PROMPT_FORMAT_FILE, format, err);
}

/* As in transformers, the steps that are left take the rates of a run of the new length. */
static void warn_of_new_schedule(const Trainer *trainer) {
    const EngineOptions *options = trainer->context->options;
    int step = trainer->saved_step + 1, n_steps = options->run.steps;
    if (step > 1 && step <= n_steps && schedule_follows_run(&options->schedule) &&
        recorder_has_changed(trainer->recorder, "run.steps"))
        log_warning("the learning-rate schedule now spans %d steps, so step %d trains at %.3g. To "
                    "train one schedule in stages, set train.schedule_steps from the start",
                    n_steps, step,
                    schedule_rate(&options->schedule, options->optimiser.lr, step, n_steps));
}

bool trainer_run(Trainer *trainer, Algorithm *algorithm, Error *err) {
    if (trainer->recorder &&
        !(recorder_begin(trainer->recorder, err) && write_prompt_format(trainer, err) &&
          progress_resume(&trainer->progress, err)))
        return false;
    if (trainer->recorder) warn_of_new_schedule(trainer);
    if (is_unvalidated(trainer)) {
        trainer->skips_validation =
            trainer->recorder && recorder_has_new_validation(trainer->recorder);
        cluster_broadcast(trainer->context->cluster, &trainer->skips_validation, sizeof(bool));
    }
    for (int step = trainer->first_step; step <= trainer->context->options->run.steps; step++) {
        if (run_step(trainer, algorithm, step, err)) continue;
        if (trainer->recorder) save_after_failure(trainer, err);
        return false;
    }
    if (trainer->recorder)
        best_warn_of_no_gain(trainer->config, trainer->context->options->run.dir, 0);
    return true;
}
