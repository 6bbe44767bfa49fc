#include "tools/twinroll/shared/registry.h"

extern const Command COMMAND_TRAIN, COMMAND_EVAL, COMMAND_REPORT, COMMAND_SKILLS, COMMAND_EXPORT,
    COMMAND_SFT, COMMAND_EXPERT, COMMAND_PLAY, COMMAND_TOKENIZE, COMMAND_SCORE, COMMAND_GENERATE,
    COMMAND_EMBED, COMMAND_BENCH, COMMAND_DOCTOR, COMMAND_SETTINGS, COMMAND_COMPLETION;

const Command *const COMMANDS[] = {
    &COMMAND_TRAIN,
    &COMMAND_EVAL,
    &COMMAND_REPORT,
    &COMMAND_SKILLS,
    &COMMAND_EXPORT,
    &COMMAND_SFT,
    &COMMAND_EXPERT,
    &COMMAND_PLAY,
    &COMMAND_TOKENIZE,
    &COMMAND_SCORE,
    &COMMAND_GENERATE,
    &COMMAND_EMBED,
    &COMMAND_BENCH,
    &COMMAND_DOCTOR,
    &COMMAND_SETTINGS,
    &COMMAND_COMPLETION,
    NULL,
};

const Command *registry_find(const char *name) {
    const Command *const *command = COMMANDS;
    while (*command && !text_equal((*command)->name, name)) command++;
    return *command;
}
