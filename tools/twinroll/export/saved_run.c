#include "tools/twinroll/export/saved_run.h"

#include "engine/model/formats/peft.h"
#include "engine/run/checkpoint.h"
#include "engine/run/run_folder.h"
#include "engine/run/run_history.h"
#include "skillbank/methods.h"

enum { MAX_SCORED_TOKENS = 4096 };

static bool locate(SavedRun *saved, const char *path, Error *err) {
    FoundCheckpoint found;
    bool ok = checkpoint_find(&found, path, true, err);
    saved->checkpoint = found.path, saved->run_dir = found.run_dir, saved->step = found.step;
    if (!ok) return false;
    if (!found.path)
        return error_set(err, "%s is neither a checkpoint nor a run that has saved one", path);
    if (!saved->run_dir)
        return error_set(err,
                         "the run's " RUN_CONFIG_FILE " is missing for %s: export needs a "
                         "checkpoint that is RUN/best or in RUN/checkpoints",
                         path);
    AUTO_FREE char *best = path_join(saved->run_dir, "best");
    checkpoint_read_step(&saved->best_step, best, &(Error){""});
    return true;
}

static bool read_settings(SavedRun *saved, const char *model, Error *err) {
    AUTO_FREE char *moved = model ? text_format("model=%s", model) : NULL;
    return run_config_read(settings_config(&saved->settings), saved->run_dir, err) &&
           (!moved || settings_override(&saved->settings, moved, err));
}

static bool check_memory(const SavedRun *saved, Error *err) {
    return !saved_run_memory_kind(saved) || folder_has(saved->checkpoint, CHECKPOINT_MEMORY_FILE) ||
           error_set(err, "%s has no " CHECKPOINT_MEMORY_FILE ", which %s needs", saved->checkpoint,
                     METHOD_NAMES[saved->settings.method.kind]);
}

static bool open_policy(SavedRun *saved, Error *err) {
    const PolicyOptions *options = &saved->settings.engine.policy;
    Policy *policy = &saved->policy;
    char why[DEVICE_MESSAGE_BYTES] = "";
    saved->device = cpu_device_open((CpuOptions){.isa = "auto"}, why);
    if (!saved->device) return error_set(err, "%s", why);
    return (vocabulary_open(&policy->vocabulary, options->model, err) ||
            error_wrap(err, "the run's base model (--model says where it has moved)")) &&
           vocabulary_open_chat(&policy->vocabulary, saved->checkpoint, &options->chat, err) &&
           policy_open(policy, saved->device, options->model, saved->checkpoint, MAX_SCORED_TOKENS,
                       err) &&
           (!policy->adapter || peft_load(policy->adapter, saved->checkpoint, err));
}

bool saved_run_open(SavedRun *saved, const char *path, const char *model, Error *err) {
    *saved = (SavedRun){0};
    settings_init(&saved->settings);
    return locate(saved, path, err) && read_settings(saved, model, err) &&
           check_memory(saved, err) && open_policy(saved, err) &&
           run_history_check_models(saved->run_dir, settings_config(&saved->settings), err);
}

void saved_run_close(SavedRun *saved) {
    policy_close(&saved->policy);
    if (saved->device) saved->device->close(saved->device);
    settings_free(&saved->settings);
    free(saved->checkpoint);
    free(saved->run_dir);
}

const char *saved_run_memory_kind(const SavedRun *saved) {
    return method_memory_noun(&saved->settings.method);
}
