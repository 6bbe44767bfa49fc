/* main.c: finds the command and runs it, or describes it. */
#include <stdio.h>

#include "engine/base/log.h"
#include "tools/twinroll/shared/registry.h"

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

static bool take_help(int *argc, char **argv) {
    bool is_long = args_take_flag(argc, argv, "--help");
    return args_take_flag(argc, argv, "-h") || is_long;
}

int main(int argc, char **argv) {
    /* The words that a shell asks about may be anything. */
    bool wants_help = !(argc > 2 && text_equal(argv[2], "--words")) && take_help(&argc, argv);
    if (argc < 2) {
        print_usage(wants_help ? stdout : stderr);
        return wants_help ? STATUS_DONE : STATUS_BAD_INPUT;
    }
    if (text_equal(argv[1], "--version")) {
        puts("twinroll " TWINROLL_VERSION);
        return STATUS_DONE;
    }
    const Command *command = registry_find(argv[1]);
    if (!command) {
        log_error("unknown command \"%s\"; see twinroll --help", argv[1]);
        return STATUS_BAD_INPUT;
    }
    if (!wants_help) return command->run(argc - 2, argv + 2);
    print_help(command);
    return STATUS_DONE;
}
