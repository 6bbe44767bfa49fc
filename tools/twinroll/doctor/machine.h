/* machine.h: checks of the installation, the hardware and the libraries that are loaded by name. */
#ifndef DOCTOR_MACHINE_H
#define DOCTOR_MACHINE_H
#include "kernels/device.h"
#include "tools/twinroll/doctor/findings.h"
#include "tools/twinroll/shared/settings.h"

void machine_check_installation(Findings *findings);
/* The CPU and its memory. Returns the device, for the caller to close; or NULL, after a problem. */
Device *machine_check_cpu(Findings *findings);
/* The driver, and each GPU in turn. Returns how many can be used, up to the first that cannot. */
int machine_check_gpus(Findings *findings);
void machine_check_nccl(Findings *findings, Verdict if_missing);
void machine_check_mpi(Findings *findings);
/* The run's device and ranks. Gives the device to plan for, which the caller closes, or NULL. */
Device *machine_check_device(Findings *findings, const Settings *settings);

#endif
