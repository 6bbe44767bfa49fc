/* doctor.c: `twinroll doctor`. */
#include "tools/twinroll/commands/commands.h"

static int command_doctor(int argc, char **argv) {
    (void)argc, (void)argv;
    return command_fail(STATUS_FAILED, &(Error){"doctor is not written yet"});
}

const Command COMMAND_DOCTOR = {
    .name = "doctor",
    .arguments = "[CONFIG [key=value...]]",
    .summary = "Checks this machine, or what a run needs of it.",
    .run = command_doctor,
};
