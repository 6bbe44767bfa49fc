#include "tools/twinroll/export/trained.h"

#include "engine/model/formats/peft.h"
#include "engine/run/checkpoint.h"
#include "engine/run/run_folder.h"
#include "engine/run/run_history.h"
#include "skillbank/methods.h"
#include "tools/twinroll/shared/commands.h"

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

static bool open_base(Trained *trained, Error *err) {
    const Settings *settings = &trained->settings;
    Vocabulary *vocabulary = &trained->vocabulary;
    char why[DEVICE_MESSAGE_BYTES] = "";
    trained->device = cpu_device_open((CpuOptions){.isa = "auto"}, why);
    if (!trained->device) return error_set(err, "%s", why);
    return (vocabulary_open(vocabulary, settings->engine.policy.model, err) ||
            error_wrap(err, "the run's base model (--model says where it has moved)")) &&
           vocabulary_open_chat(vocabulary, &settings->engine.policy.chat, err) &&
           decoder_open(&trained->decoder, trained->device, settings->engine.policy.model,
                        TRAINED_MAX_TOKENS, true, err) &&
           vocabulary_check_rows(vocabulary->tokenizer, trained->decoder->shape.n_vocab,
                                 settings->engine.policy.model, err);
}

bool trained_open(Trained *trained, const char *path, const char *model, Error *err) {
    *trained = (Trained){0};
    settings_init(&trained->settings);
    return locate(trained, path, err) && read_settings(trained, model, err) &&
           check_memory(trained, err) && open_base(trained, err) &&
           peft_open(&trained->adapter, trained->decoder, trained->checkpoint, err) &&
           adapter_initialise(trained->adapter, 0, err) &&
           peft_load(trained->adapter, trained->checkpoint, err) &&
           run_history_check_models(trained->run_dir, settings_config(&trained->settings), err);
}

void trained_drop_model(Trained *trained) {
    adapter_destroy(trained->adapter);
    decoder_destroy(trained->decoder);
    trained->adapter = NULL;
    trained->decoder = NULL;
}

void trained_close(Trained *trained) {
    trained_drop_model(trained);
    if (trained->device) trained->device->close(trained->device);
    vocabulary_close(&trained->vocabulary);
    settings_free(&trained->settings);
    free(trained->checkpoint);
    free(trained->run_dir);
}

const char *trained_memory_kind(const Trained *trained) {
    return method_memory_noun(&trained->settings.method);
}
