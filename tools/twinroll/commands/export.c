/* export.c: `twinroll export`. */
#include "tools/twinroll/commands/commands.h"

static int command_export(int argc, char **argv) {
    (void)argc, (void)argv;
    return command_fail(STATUS_FAILED, &(Error){"export is not written yet"});
}

const Command COMMAND_EXPORT = {
    .name = "export",
    .arguments = "RUN DIR [--merge]",
    .summary = "Writes a trained agent for transformers to load.",
    .run = command_export,
};
