#include "tools/twinroll/commands/doctor/findings.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

enum { VERDICT_WIDTH = 9, SUBJECT_WIDTH = 13 };

/* The text quotes paths and workers' output, which must not steer the terminal. */
static void print_indented(const char *text) {
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        bool is_c1_control = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;
        at += is_c1_control;
        if (*at == '\n')
            printf("\n%*s", VERDICT_WIDTH + SUBJECT_WIDTH, "");
        else
            putchar(is_c1_control || iscntrl(*at) ? ' ' : *at);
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
    printf("%-*s%-*s", VERDICT_WIDTH, NAMES[verdict], SUBJECT_WIDTH, subject);
    print_indented(text);
    fflush(stdout); /* the next check may take a while */
}
