#include "tools/twinroll/export/trained.h"

#include "engine/model/formats/peft.h"
#include "engine/run/checkpoint.h"
#include "engine/run/run_folder.h"
#include "engine/run/run_history.h"
#include "skillbank/methods.h"

enum { MAX_SCORED_TOKENS = 4096 };

static bool locate(Trained *trained, const char *path, Error *err) {
    FoundCheckpoint found;
    bool ok = checkpoint_find(&found, path, true, err);
    trained->checkpoint = found.path, trained->run_dir = found.run_dir, trained->step = found.step;
    if (!ok) return false;
    if (!found.path)
        return error_set(err, "%s is neither a checkpoint nor a run that has saved one", path);
    if (!trained->run_dir)
        return error_set(err,
                         "the run's " RUN_CONFIG_FILE " is missing for %s: export needs a "
                         "checkpoint that is RUN/best or in RUN/checkpoints",
                         path);
    char *best = path_join(trained->run_dir, "best");
    checkpoint_read_step(&trained->best_step, best, &(Error){""});
    free(best);
    return true;
}

static bool read_settings(Trained *trained, const char *model, Error *err) {
    char *moved = model ? text_format("model=%s", model) : NULL;
    bool ok = run_config_read(settings_config(&trained->settings), trained->run_dir, err) &&
              (!moved || settings_override(&trained->settings, moved, err));
    free(moved);
    return ok;
}

static bool check_memory(const Trained *trained, Error *err) {
    return !trained_memory_kind(trained) ||
           folder_has(trained->checkpoint, CHECKPOINT_MEMORY_FILE) ||
           error_set(err, "%s has no " CHECKPOINT_MEMORY_FILE ", which %s needs",
                     trained->checkpoint, METHOD_NAMES[trained->settings.method.kind]);
}

static bool open_policy(Trained *trained, Error *err) {
    const PolicyOptions *options = &trained->settings.engine.policy;
    Policy *policy = &trained->policy;
    char why[DEVICE_MESSAGE_BYTES] = "";
    trained->device = cpu_device_open((CpuOptions){.isa = "auto"}, why);
    if (!trained->device) return error_set(err, "%s", why);
    return (vocabulary_open(&policy->vocabulary, options->model, err) ||
            error_wrap(err, "the run's base model (--model says where it has moved)")) &&
           vocabulary_open_chat(&policy->vocabulary, &options->chat, err) &&
           policy_open(policy, trained->device, options->model, trained->checkpoint,
                       MAX_SCORED_TOKENS, err) &&
           peft_load(policy->adapter, trained->checkpoint, err);
}

bool trained_open(Trained *trained, const char *path, const char *model, Error *err) {
    *trained = (Trained){0};
    settings_init(&trained->settings);
    return locate(trained, path, err) && read_settings(trained, model, err) &&
           check_memory(trained, err) && open_policy(trained, err) &&
           run_history_check_models(trained->run_dir, settings_config(&trained->settings), err);
}

void trained_close(Trained *trained) {
    policy_close(&trained->policy);
    if (trained->device) trained->device->close(trained->device);
    settings_free(&trained->settings);
    free(trained->checkpoint);
    free(trained->run_dir);
}

const char *trained_memory_kind(const Trained *trained) {
    return method_memory_noun(&trained->settings.method);
}
