/* checks.h: the checks that `doctor` makes both with a config and without. Findings are printed to
 * stdout as they come. */
#ifndef DOCTOR_CHECKS_H
#define DOCTOR_CHECKS_H
#include "tools/twinroll/shared/settings.h"

typedef enum {
    SEVERITY_OK,
    SEVERITY_NOTE,    /* something that other uses would need, or that could not be checked */
    SEVERITY_PROBLEM, /* fails the command */
} Severity;

typedef struct {
    int n_problems;
} Findings;

/* Prints the severity, the subject and the text, whose further lines are indented. */
PRINTF_LIKE(4)
void findings_add(Findings *findings, Severity severity, const char *subject, const char *format,
                  ...);

/* The CPU and its memory. Returns the device, for the caller to close; or NULL, after a problem. */
Device *check_cpu(Findings *findings);
/* The driver, and each GPU in turn. Returns how many can be used, up to the first that cannot. */
int check_gpus(Findings *findings);
void check_nccl(Findings *findings, Severity if_missing);
void check_mpi(Findings *findings);

/* Starts `env` as training with `settings` would, lists the tasks and begins the first. Its prompt
 * is rendered too unless `vocabulary` is NULL. No server is asked, and no corpus is indexed. */
void check_environment(Findings *findings, Severity if_broken, const Settings *settings,
                       const EnvOptions *env, const Vocabulary *vocabulary);

/* Fails unless the folder can be written in. Goes by the nearest that exists, as the rest would be
 * made in that. */
bool measure_free_space(double *free_gib, const char *folder, Error *err);

/* For the steps after `saved_step`. `n_params` are trained, or it is 0 if that is not known. */
void check_run_disk(Findings *findings, const Settings *settings, int saved_step, size_t n_params);

/* All that a run with these settings needs. */
void preflight_check(Findings *findings, const Settings *settings);

#endif
