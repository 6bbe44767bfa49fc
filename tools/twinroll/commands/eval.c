/* eval.c: `twinroll eval`. A run is judged at its newest checkpoint, and a config untrained. */
#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/train/checkpoint.h"
#include "engine/train/metrics.h"
#include "engine/train/validate.h"
#include "tools/twinroll/commands/commands.h"
#include "tools/twinroll/commands/wiring.h"

typedef struct {
    Settings settings;
    char *checkpoint; /* NULL for a config */
    int step;
} Subject;

/* The checkpoint's adapter and memory take the place of those that the run started from. */
static bool read_trained(Subject *subject, const char *folder, Error *err) {
    bool is_checkpoint = checkpoint_is_one(folder);
    if (is_checkpoint)
        subject->checkpoint = alloc_string(folder);
    else if (!checkpoint_find_newest(&subject->checkpoint, folder, err))
        return false;
    if (!subject->checkpoint) return error_set(err, "%s is no checkpoint, and holds none", folder);

    char *config = path_join(folder, is_checkpoint ? "../../config.json" : "config.json");
    char *adapter = text_format("lora.init=%s", subject->checkpoint);
    bool ok =
        checkpoint_read_step(&subject->step, subject->checkpoint, err) &&
        (path_exists(config) ||
         error_set(err, "%s is missing; try eval CONFIG lora.init=%s skills.init=%s/memory.json",
                   config, subject->checkpoint, subject->checkpoint)) &&
        settings_read(&subject->settings, config, err) &&
        settings_override(&subject->settings, adapter, err) &&
        settings_override(&subject->settings, "skills.init=", err);
    free(adapter);
    free(config);
    return ok;
}

static bool read_subject(Subject *subject, int argc, char **argv, Error *err) {
    if (argc == 0 || !path_is_folder(argv[0]))
        return args_read_settings(&subject->settings, argc, argv, err);
    settings_init(&subject->settings);
    return read_trained(subject, argv[0], err) &&
           args_override(&subject->settings, argc - 1, argv + 1, err);
}

static bool open_subject(Wiring *wiring, const Subject *subject, Error *err) {
    bool has_own_memory = subject->checkpoint && !*subject->settings.skills_init;
    return wiring_open(wiring, &subject->settings, false, err) &&
           (!has_own_memory ||
            checkpoint_load_memory(wiring->agent.memory, subject->checkpoint, err));
}

static bool report(const Wiring *wiring, int step, Error *err) {
    wiring_announce(wiring);
    cJSON *metrics = metrics_create(step);
    bool ok = validate(&wiring->agent, metrics, err) && validate_check_scored(metrics, err) &&
              print_json_line(metrics, err);
    if (json_number(metrics, "val/retrieved", 1) == 0)
        log_warning("no turn saw the memory: it is empty, or skills.min_similarity is too high");
    cJSON_Delete(metrics);
    return ok;
}

int command_eval(int argc, char **argv) {
    Subject subject = {0};
    Wiring wiring = {0};
    Error err;
    int status = STATUS_DONE;
    if (!read_subject(&subject, argc, argv, &err) || !open_subject(&wiring, &subject, &err))
        status = command_fail(STATUS_BAD_INPUT, &err);
    else if (!report(&wiring, subject.step, &err))
        status = command_fail(STATUS_FAILED, &err);
    wiring_close(&wiring);
    settings_free(&subject.settings);
    free(subject.checkpoint);
    return status;
}
