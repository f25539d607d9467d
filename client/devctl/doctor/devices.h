/* The doctor's look at the devices that a daemon serves: their state, and a matmul on each. */
#ifndef DEVCTL_DOCTOR_DEVICES_H
#define DEVCTL_DOCTOR_DEVICES_H

#include "client/devctl/doctor/findings.h"

/* Covers the target's device or kind, or all. */
void doctor_check_devices(findings_t *findings, ctl_target_t *target);

#endif
