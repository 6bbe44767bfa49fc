/* completion.c: `twinroll completion`. The scripts in tools/completion know no command or key: they
 * ask the program, by --words, and fall back on file names if it offers nothing. */
#include <stdio.h>

#include "engine/base/embedded.h"
#include "tools/twinroll/shared/commands.h"

EMBEDDED_TEXT(COMPLETION_BASH, "tools/completion/twinroll.bash");
EMBEDDED_TEXT(COMPLETION_ZSH, "tools/completion/_twinroll");
EMBEDDED_TEXT(COMPLETION_FISH, "tools/completion/twinroll.fish");

static void offer(const char *typed, const char *word, size_t n_bytes) {
    if (strlen(typed) <= n_bytes && text_starts_with(word, typed))
        printf("%.*s\n", (int)n_bytes, word);
}

static void offer_word(const char *typed, const char *usage) {
    offer(typed, usage, strcspn(usage, " "));
}

/* "key=" until the key is typed, and then each of its choices. */
static void offer_setting(const char *typed, const ConfigRow *row) {
    static const char *const FLAGS[] = {"true", "false", NULL};
    AUTO_FREE char *start = text_format("%s=", row->key);
    const char *const *name = row->kind == CONFIG_FLAG ? FLAGS : row->names;
    if (!text_starts_with(typed, start)) offer_word(typed, start);
    for (; text_starts_with(typed, start) && name && *name; name++) {
        AUTO_FREE char *assignment = text_format("%s%s", start, *name);
        offer_word(typed, assignment);
    }
}

static void offer_settings(const char *typed) {
    AUTO_FREE ConfigFields fields = config_fields(settings_config(&(Settings){0}));
    for (size_t i = 0; i < fields.n; i++) offer_setting(typed, fields.items[i].row);
}

static bool takes_value(const Command *command, const char *word) {
    for (const Option *option = command->options; option && option->usage; option++)
        if (*word == '-' && text_starts_with(option->usage, word) &&
            option->usage[strlen(word)] == ' ')
            return true;
    return false;
}

/* Of the words after the command, those that are neither an option nor its value. */
static int count_operands(const Command *command, int n_words, char **words) {
    int n = 0;
    for (int i = 0; i < n_words; i += 1 + takes_value(command, words[i])) n += *words[i] != '-';
    return n;
}

/* `words` follow the program's name, and the last is being typed. */
static void offer_words(int n_words, char **words) {
    const char *typed = words[n_words - 1];
    if (n_words == 1) {
        for (const Command *const *command = COMMANDS; *command; command++)
            offer_word(typed, (*command)->name);
        if (*typed == '-') offer_word(typed, "--help"), offer_word(typed, "--version");
        return;
    }
    const Command *command = command_find(words[0]);
    if (!command || takes_value(command, words[n_words - 2])) return;
    /* Settings follow the first operand, which may be one of the command's words. A usage that
     * starts as "[PART...]" takes any number of those, or none. */
    bool is_first = count_operands(command, n_words - 2, words + 1) == 0;
    bool takes_any = text_starts_with(command->arguments, "[PART...]");
    for (const Option *option = command->options; option && option->usage; option++)
        if (*option->usage == '-' ? *typed == '-' : is_first || takes_any)
            offer_word(typed, option->usage);
    if (*typed == '-') offer_word(typed, "--help");
    if (strstr(command->arguments, "key=value") && (!is_first || takes_any)) offer_settings(typed);
}

static int command_completion(const Args *args) {
    const char *word = args->n_operands ? args->operands[0] : "";
    const char *script = args->n_operands != 1      ? NULL
                         : text_equal(word, "bash") ? COMPLETION_BASH
                         : text_equal(word, "zsh")  ? COMPLETION_ZSH
                         : text_equal(word, "fish") ? COMPLETION_FISH
                                                    : NULL;
    if (script)
        fputs(script, stdout);
    else if (args->n_operands > 1 && text_equal(word, "--words"))
        offer_words(args->n_operands - 1, args->operands + 1);
    else
        return command_fail(STATUS_BAD_INPUT, &(Error){"name one shell: bash, zsh or fish"});
    Error err;
    return flush_stdout(&err) ? STATUS_DONE : command_fail(STATUS_FAILED, &err);
}

static const Option OPTIONS[] = {
    {"bash", "Load it with: source <(twinroll completion bash)", NULL},
    {"zsh", "After compinit: source <(twinroll completion zsh)", NULL},
    {"fish", "Load it with: twinroll completion fish | source", NULL},
    {0},
};

const Command COMMAND_COMPLETION = {
    .name = "completion",
    .arguments = "bash|zsh|fish",
    .summary = "Prints a script that completes commands, options and settings in a shell.",
    .options = OPTIONS,
    .run = command_completion,
};
