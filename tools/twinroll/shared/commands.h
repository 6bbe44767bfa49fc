/* commands.h: what a command is, and how its command line is parsed. Results go to stdout and
 * progress to stderr. */
#ifndef SHARED_COMMANDS_H
#define SHARED_COMMANDS_H
#include "tools/twinroll/shared/settings.h"

enum { STATUS_DONE = 0, STATUS_FAILED = 1, STATUS_BAD_INPUT = 2 };

enum { MAX_OPTIONS = 32, MAX_REPEATS = 64 };

/* An option, such as "--task ID" or "--json", or a word that may follow the command, such as
 * "list". A command's table of these drives parsing, --help and shell completion. */
typedef struct {
    const char *usage, *meaning;
    const char *key; /* the setting that it stands for, or NULL */
} Option;

/* A parsed command line. It borrows from argv. */
typedef struct {
    const Option *options;
    const char *values[MAX_OPTIONS];  /* of each option; NULL unless given, and "true" for a flag */
    const char *repeats[MAX_REPEATS]; /* all values of the one option whose usage ends in "..." */
    int n_repeats;
    char **operands;
    int n_operands;
    bool wants_help;
} Args;

/* A command's file defines one, and main.c lists them. */
typedef struct {
    const char *name;
    const char *arguments;        /* it takes settings if this holds "key=value" */
    const char *summary;          /* one line */
    const Option *options;        /* ends with {0}; may be NULL */
    const char *example;          /* its arguments; may be NULL */
    int (*run)(const Args *args); /* returns the exit status */
} Command;

/* In the order of --help, ending with NULL. */
extern const Command *const COMMANDS[];
/* NULL if there is none. */
const Command *command_find(const char *name);

/* Prints the error and returns `status`. */
int command_fail(int status, const Error *err);

/* Parses what follows argv[0], and reuses argv for the operands. Options may stand anywhere before
 * a "--", and are never abbreviated. `wants_help` is set also on failure. */
bool args_parse(Args *args, const Option *options, int argc, char **argv, Error *err);
/* The last value of an option in the table, such as "--task", or NULL if it was not given. */
const char *args_option(const Args *args, const char *name);
/* Applies the options that stand for settings, and then the operands from `first` on, which must
 * all be key=value. */
bool args_apply(Settings *settings, const Args *args, int first, Error *err);
/* Applies each "key=value". */
bool args_override(Settings *settings, int n, char **assignments, Error *err);
/* Reads the operands "CONFIG [key=value...]". The caller frees `settings`, also on failure. */
bool args_read_settings(Settings *settings, const Args *args, Error *err);
/* The same for CONFIG alone, whose JSON the caller gets to free as well. */
bool args_read_config(Settings *settings, cJSON **config, const Args *args, Error *err);

/* If lora.init names a run, makes it name its newest checkpoint. Refuses a damaged one. */
bool args_find_adapter(Settings *settings, Error *err);

/* Fails if this, or anything printed earlier, could not be written. */
bool flush_stdout(Error *err);
/* Prints a line of JSON to stdout at once. */
bool print_json_line(const cJSON *json, Error *err);

/* A file that the user names for a command to write. */
typedef struct {
    const char *option; /* that names it */
    const char *noun;   /* such as "a report" */
    bool (*is_one)(const char *path);
} OutputKind;

/* Fails unless `path` is new in a folder that exists, or is a plain file of that kind. */
bool output_file_check(const char *path, const OutputKind *kind, Error *err);

#endif
