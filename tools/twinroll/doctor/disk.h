/* disk.h: whether a folder can be written in, and has room. */
#ifndef DOCTOR_DISK_H
#define DOCTOR_DISK_H
#include "tools/twinroll/doctor/findings.h"
#include "tools/twinroll/shared/settings.h"

/* The folder need not exist. `remedy` says how to choose another. */
void disk_survey(Findings *findings, const char *folder, const char *purpose, const char *remedy);

/* The room in run.dir for the steps after `saved_step`. `n_params` is the adapter's, or 0 if that
 * is not known. */
void disk_check_run(Findings *findings, const Settings *settings, int saved_step, size_t n_params);

#endif
