/* main.c: the list of commands, and their help. */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "engine/base/log.h"
#include "tools/twinroll/shared/commands.h"

extern const Command COMMAND_TRAIN, COMMAND_EVAL, COMMAND_REPORT, COMMAND_SKILLS, COMMAND_EXPORT,
    COMMAND_SERVE, COMMAND_SFT, COMMAND_EXPERT, COMMAND_PLAY, COMMAND_TOKENIZE, COMMAND_SCORE,
    COMMAND_GENERATE, COMMAND_EMBED, COMMAND_BENCH, COMMAND_DOCTOR, COMMAND_SETTINGS,
    COMMAND_COMPLETION;

const Command *const COMMANDS[] = {
    &COMMAND_TRAIN,    &COMMAND_EVAL,       &COMMAND_REPORT,
    &COMMAND_SKILLS,   &COMMAND_EXPORT,     &COMMAND_SERVE,
    &COMMAND_SFT,      &COMMAND_EXPERT,     &COMMAND_PLAY,
    &COMMAND_TOKENIZE, &COMMAND_SCORE,      &COMMAND_GENERATE,
    &COMMAND_EMBED,    &COMMAND_BENCH,      &COMMAND_DOCTOR,
    &COMMAND_SETTINGS, &COMMAND_COMPLETION, NULL,
};

const Command *command_find(const char *name) {
    const Command *const *command = COMMANDS;
    while (*command && !text_equal((*command)->name, name)) command++;
    return *command;
}

static void print_usage(FILE *to) {
    fputs("twinroll trains LLM agents by reinforcement learning while they build a skill bank.\n\n"
          "usage: twinroll COMMAND ...\n       twinroll COMMAND --help\n       twinroll "
          "--version\n\n",
          to);
    for (const Command *const *command = COMMANDS; *command; command++)
        fprintf(to, "  %s%s%s\n      %s\n", (*command)->name, *(*command)->arguments ? " " : "",
                (*command)->arguments, (*command)->summary);
}

static void print_help(const Command *command) {
    printf("usage: twinroll %s%s%s\n\n%s\n", command->name, *command->arguments ? " " : "",
           command->arguments, command->summary);
    int width = 0;
    for (const Option *option = command->options; option && option->usage; option++)
        width = MAX(width, (int)strlen(option->usage));
    if (width) putchar('\n');
    for (const Option *option = command->options; option && option->usage; option++)
        printf("  %-*s  %s\n", width, option->usage, option->meaning);
    if (strstr(command->arguments, "key=value"))
        puts("\nkey=value changes a setting. `twinroll settings` lists them all.");
    if (command->example) printf("\nexample: twinroll %s %s\n", command->name, command->example);
}

/* The pip package names itself here, so that a server or a run does not outlive a killed script. */
static void end_with_driver(void) {
    const char *driver = getenv("TWINROLL_DRIVER");
    if (driver && strtol(driver, NULL, 10) == getppid()) prctl(PR_SET_PDEATHSIG, SIGTERM);
}

int main(int argc, char **argv) {
    end_with_driver();
    bool wants_help = argc > 1 && (text_equal(argv[1], "--help") || text_equal(argv[1], "-h"));
    if (wants_help) argc--, argv++;
    if (argc < 2) {
        print_usage(wants_help ? stdout : stderr);
        return wants_help ? STATUS_DONE : STATUS_BAD_INPUT;
    }
    if (text_equal(argv[1], "--version")) {
        puts("twinroll " TWINROLL_VERSION);
        return STATUS_DONE;
    }
    const Command *command = command_find(argv[1]);
    if (!command) {
        log_error("unknown command \"%s\"; see twinroll --help", argv[1]);
        return STATUS_BAD_INPUT;
    }
    /* The words that a shell asks about may be anything. */
    if (command == &COMMAND_COMPLETION && argc > 2 && text_equal(argv[2], "--words"))
        return command->run(&(Args){.operands = argv + 2, .n_operands = argc - 2});
    Args args;
    Error err;
    bool ok = args_parse(&args, command->options, argc - 1, argv + 1, &err);
    if (!wants_help && !args.wants_help)
        return ok ? command->run(&args) : command_fail(STATUS_BAD_INPUT, &err);
    print_help(command);
    return STATUS_DONE;
}
