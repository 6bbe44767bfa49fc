/* preflight.h: `doctor CONFIG`: takes the steps with which `train` starts, each apart from the
 * others so that one failure hides no other, and stops short of loading weights or writing. */
#ifndef DOCTOR_PREFLIGHT_H
#define DOCTOR_PREFLIGHT_H
#include "tools/twinroll/doctor/checks.h"

void preflight_check(Findings *findings, const Settings *settings);

#endif
