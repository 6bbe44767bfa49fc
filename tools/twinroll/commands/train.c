/* train.c: `twinroll train`. */
#include <libgen.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/train/run_folder.h"
#include "engine/train/trainer.h"
#include "tools/twinroll/commands/commands.h"
#include "tools/twinroll/commands/wiring.h"

/* A run's own config goes on in the folder where it lies, even if the run was copied or moved. */
static bool read_settings(Settings *settings, int argc, char **argv, Error *err) {
    if (!args_read_settings(settings, MIN(argc, 1), argv, err)) return false;
    char *path = path_absolute(argv[0]);
    bool is_named_so = text_ends_with(path, "/" RUN_CONFIG_FILE);
    const char *folder = dirname(path);
    if (is_named_so && folder_has(folder, RUN_METRICS_FILE)) {
        free(settings->run_dir);
        settings->run_dir = alloc_string(folder);
    }
    free(path);
    return args_override(settings, argc - 1, argv + 1, err);
}

int command_train(int argc, char **argv) {
    Settings settings;
    Wiring wiring = {0};
    Trainer *trainer = NULL;
    Error err;
    int status = STATUS_DONE;
    if (!read_settings(&settings, argc, argv, &err) ||
        !wiring_open(&wiring, &settings, true, &err) ||
        !trainer_create(&trainer, &wiring.agent, &err)) {
        status = command_fail(STATUS_BAD_INPUT, &err);
    } else {
        wiring_announce(&wiring);
        if (trainer_run(trainer, &err))
            log_info("finished: %s", settings.run_dir);
        else
            status = command_fail(STATUS_FAILED, &err);
    }
    trainer_destroy(trainer);
    wiring_close(&wiring);
    settings_free(&settings);
    return status;
}
