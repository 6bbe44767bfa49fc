/* settings.c: `twinroll settings`. */
#include <stdio.h>

#include "tools/twinroll/shared/commands.h"

static int command_settings(const Args *args) {
    if (args->n_operands > 0) {
        Error err;
        error_set(&err, "settings takes no arguments, but got %s", args->operands[0]);
        return command_fail(STATUS_BAD_INPUT, &err);
    }
    AUTO_FREE char *table = config_describe(settings_config(&(Settings){0}));
    fputs(table, stdout);
    return STATUS_DONE;
}

const Command COMMAND_SETTINGS = {
    .name = "settings",
    .arguments = "",
    .summary = "Lists every key of a config, with its default and meaning.",
    .run = command_settings,
};
