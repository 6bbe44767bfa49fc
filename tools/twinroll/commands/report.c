/* report.c: `twinroll report`. */
#include "tools/twinroll/commands/commands.h"

static int command_report(int argc, char **argv) {
    (void)argc, (void)argv;
    return command_fail(STATUS_FAILED, &(Error){"report is not written yet"});
}

const Command COMMAND_REPORT = {
    .name = "report",
    .arguments = "RUN... [--out FILE]",
    .summary = "Writes one HTML page that shows and compares runs.",
    .run = command_report,
};
