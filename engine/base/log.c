#include "engine/base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <uv.h>

static void log_line(const char *prefix, const char *format, va_list args) {
    fputs(prefix, stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
}

void log_info(const char *format, ...) {
    va_list args;
    va_start(args, format);
    log_line("", format, args);
    va_end(args);
}

void log_warning(const char *format, ...) {
    va_list args;
    va_start(args, format);
    log_line("warning: ", format, args);
    va_end(args);
}

double clock_seconds(void) { return (double)uv_hrtime() * 1e-9; }
