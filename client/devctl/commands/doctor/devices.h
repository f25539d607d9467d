/* Checks the devices that a daemon serves: their state, and a matmul on each. */
#ifndef DEVCTL_COMMANDS_DOCTOR_DEVICES_H
#define DEVCTL_COMMANDS_DOCTOR_DEVICES_H

#include "client/devctl/commands/doctor/findings.h"

/* Covers the target's device or kind, or all. */
void doctor_check_devices(findings_t *findings, ctl_target_t *target);

#endif
