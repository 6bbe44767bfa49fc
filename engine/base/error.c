#include "engine/base/error.h"

#include <ctype.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/files.h"

void error_write(Error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
}

void error_prepend(Error *err, const char *format, ...) {
    char context[sizeof err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    Error cause = *err;
    error_write(err, "%s: %s", context, cause.message);
}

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

bool error_suggest_tool(Error *err, const char *script, const char *argument) {
    AUTO_FREE char *tools = path_resource("tools", &(Error){0});
    AUTO_FREE Text command = {0};
    if (tools) {
        add_shell_word(&command, dirname(tools));
        text_add(&command, "/");
    }
    text_addf(&command, "tools/%s ", script);
    add_shell_word(&command, argument);
    Error cause = *err;
    error_write(err, "%s: run `%s`", cause.message, command.items);
    return false;
}
