#include "engine/base/remedy.h"

#include <ctype.h>
#include <libgen.h>

#include "engine/base/files.h"

static void add_shell_word(Text *text, const char *word) {
    const char *at = word;
    while (isalnum((unsigned char)*at) || (*at && strchr("+,-./:=@_", *at))) at++;
    if (!*at) {
        text_add(text, word);
        return;
    }
    text_add(text, "'");
    for (at = word; *at; at++) *at == '\'' ? text_add(text, "'\\''") : text_add_bytes(text, at, 1);
    text_add(text, "'");
}

static char *remedy_command(const char *script, const char *argument) {
    char *tools = path_resource("tools", &(Error){0});
    Text command = {0};
    if (tools) {
        add_shell_word(&command, dirname(tools));
        text_add(&command, "/");
    }
    text_addf(&command, "tools/%s ", script);
    add_shell_word(&command, argument);
    free(tools);
    return text_take(&command);
}

bool remedy_suggest(Error *err, const char *script, const char *argument) {
    Error cause = *err;
    char *command = remedy_command(script, argument);
    error_write(err, "%s: run `%s`", cause.message, command);
    free(command);
    return false;
}
