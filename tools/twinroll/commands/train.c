/* train.c: `twinroll train`. */
#include "engine/base/log.h"
#include "engine/train/trainer.h"
#include "tools/twinroll/commands/commands.h"
#include "tools/twinroll/commands/wiring.h"

int command_train(int argc, char **argv) {
    Settings settings;
    Wiring wiring = {0};
    Error err;
    int n_done = 0, status = STATUS_DONE;
    if (!args_read_settings(&settings, argc, argv, &err) ||
        !wiring_open(&wiring, &settings, true, &err) ||
        !trainer_prepare(&wiring.agent, &n_done, &err))
        status = command_fail(STATUS_BAD_INPUT, &err);
    else if (!trainer_run(&wiring.agent, n_done, &err))
        status = command_fail(STATUS_FAILED, &err);
    else
        log_info("finished: %s", settings.run_dir);
    wiring_close(&wiring);
    settings_free(&settings);
    return status;
}
