#include "tools/twinroll/doctor/findings.h"

#include <stdarg.h>
#include <stdio.h>

enum { VERDICT_WIDTH = 9, SUBJECT_WIDTH = 13 };

static void print_indented(const char *text) {
    for (const char *at = text; *at; at++) {
        putchar(*at);
        if (*at == '\n') printf("%*s", VERDICT_WIDTH + SUBJECT_WIDTH, "");
    }
    putchar('\n');
}

void findings_add(Findings *findings, Verdict verdict, const char *subject, const char *format,
                  ...) {
    static const char *const NAMES[] = {"ok", "note", "PROBLEM"};
    findings->n_problems += verdict == VERDICT_PROBLEM;
    char text[2 * sizeof(Error)];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    text_mask_controls(text); /* it quotes paths and workers' output */
    printf("%-*s%-*s", VERDICT_WIDTH, NAMES[verdict], SUBJECT_WIDTH, subject);
    print_indented(text);
    fflush(stdout); /* the next check may take a while */
}
