/* commands.h: what a command is, and what they share. Results go to stdout and progress to stderr.
 */
#ifndef SHARED_COMMANDS_H
#define SHARED_COMMANDS_H
#include "tools/twinroll/shared/settings.h"

enum { STATUS_DONE = 0, STATUS_FAILED = 1, STATUS_BAD_INPUT = 2 };

/* An option, such as "--task ID", or a word that may follow the command, such as "list". */
typedef struct {
    const char *usage, *meaning;
} Option;

/* A command's file defines one, and registry.c lists them. --help and shell completion are made
 * from this alone. */
typedef struct {
    const char *name;
    const char *arguments; /* it takes settings if this holds "key=value" */
    const char *summary;   /* one line */
    const Option *options; /* ends with {0}; may be NULL */
    const char *example;   /* its arguments; may be NULL */
    /* Takes the arguments after the name, and returns the exit status. */
    int (*run)(int argc, char **argv);
} Command;

/* Prints the error and returns `status`. */
int command_fail(int status, const Error *err);

/* Removes "--name VALUE" or "--name=VALUE" from the arguments. *value is left alone without it. */
bool args_take_value(const char **value, int *argc, char **argv, const char *name, Error *err);
/* The same, for an option that stands for the setting `key`. */
bool args_take_setting(Settings *settings, int *argc, char **argv, const char *name,
                       const char *key, Error *err);
/* Removes "--name" from the arguments and says whether it was there. */
bool args_take_flag(int *argc, char **argv, const char *name);
/* Applies the remaining arguments, which must all be key=value. */
bool args_override(Settings *settings, int argc, char **argv, Error *err);
/* Reads "CONFIG [key=value...]", after all options are taken. The caller frees `settings`, also
 * on failure. */
bool args_read_settings(Settings *settings, int argc, char **argv, Error *err);
/* The same for CONFIG alone, whose JSON the caller gets to free as well. */
bool args_read_config(Settings *settings, cJSON **config, int argc, char **argv, Error *err);

/* If lora.init names a run, makes it name its newest checkpoint. Refuses a damaged one. */
bool args_find_adapter(Settings *settings, Error *err);

/* Fails if this, or anything printed earlier, could not be written. */
bool flush_stdout(Error *err);
/* Prints a line of JSON to stdout at once. */
bool print_json_line(const cJSON *json, Error *err);

#endif
