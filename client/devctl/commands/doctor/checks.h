/* The checks of a node, in backends.c and devices.c. */
#ifndef DEVCTL_COMMANDS_DOCTOR_CHECKS_H
#define DEVCTL_COMMANDS_DOCTOR_CHECKS_H

#include "client/devctl/commands/doctor/findings.h"

/* What decides which devices devd would serve. */
typedef struct {
    unsigned ready, broken; /* back ends */
    bool lacking;           /* the kind that -d names is not ready */
} doctor_census_t;

/* Each back end's libraries and device files. Covers the kind of the target's device, or all.
 * `served` is the daemon's list of devices, or NULL if what it serves is of no interest. */
doctor_census_t doctor_check_backends(findings_t *findings, const ctl_target_t *target,
                                      const dev_node_info_t *served);

/* The state of each device that the daemon serves, and a matmul on it. Covers the target's device
 * or kind, or all. */
void doctor_check_devices(findings_t *findings, ctl_target_t *target);

#endif
