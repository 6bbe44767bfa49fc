/* survey.h: `doctor` with no config: what this machine has, of all that twinroll can use. */
#ifndef DOCTOR_SURVEY_H
#define DOCTOR_SURVEY_H
#include "tools/twinroll/doctor/findings.h"

/* What is absent is a note. Only a broken installation is a problem. */
void survey_machine(Findings *findings);

#endif
