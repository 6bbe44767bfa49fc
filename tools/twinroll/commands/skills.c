/* skills.c: `twinroll skills`. */
#include "tools/twinroll/commands/commands.h"

static int command_skills(int argc, char **argv) {
    (void)argc, (void)argv;
    return command_fail(STATUS_FAILED, &(Error){"skills is not written yet"});
}

const Command COMMAND_SKILLS = {
    .name = "skills",
    .arguments = "list|show|query|export RUN|BANK ...",
    .summary = "Looks into a skill bank.",
    .run = command_skills,
};
