/* findings.h: what `doctor` finds, printed to stdout as it goes. */
#ifndef DOCTOR_FINDINGS_H
#define DOCTOR_FINDINGS_H
#include "engine/base/text.h"

typedef enum {
    VERDICT_OK,
    VERDICT_NOTE,    /* something that other uses would need, or that could not be checked */
    VERDICT_PROBLEM, /* fails the command */
} Verdict;

typedef struct {
    int n_problems;
} Findings;

/* Prints the verdict, the subject and the text, whose further lines are indented. */
PRINTF_LIKE(4)
void findings_add(Findings *findings, Verdict verdict, const char *subject, const char *format,
                  ...);

#endif
