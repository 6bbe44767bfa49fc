/* train.c: `twinroll train`. */
#include "engine/base/log.h"
#include "engine/train/trainer.h"
#include "tools/twinroll/commands/commands.h"
#include "tools/twinroll/commands/wiring.h"

static bool train(const Wiring *wiring, int n_done, Error *err) {
    wiring_announce(wiring);
    if (!trainer_run(&wiring->agent, n_done, err)) return false;
    log_info("finished: %s", wiring->agent.settings->run_dir);
    return true;
}

int command_train(int argc, char **argv) {
    Settings settings;
    Wiring wiring = {0};
    Error err;
    int n_done = 0, status = STATUS_DONE;
    if (!args_read_settings(&settings, argc, argv, &err) ||
        !wiring_open(&wiring, &settings, true, &err) ||
        !trainer_prepare(&wiring.agent, &n_done, &err))
        status = command_fail(STATUS_BAD_INPUT, &err);
    else if (!train(&wiring, n_done, &err))
        status = command_fail(STATUS_FAILED, &err);
    wiring_close(&wiring);
    settings_free(&settings);
    return status;
}
