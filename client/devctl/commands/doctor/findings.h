/* The doctor's findings, printed as they are made, so that a later hang hides none of them. */
#ifndef DEVCTL_COMMANDS_DOCTOR_FINDINGS_H
#define DEVCTL_COMMANDS_DOCTOR_FINDINGS_H

#include "client/devctl/cli/report.h"

typedef enum {
    FINDING_OK,
    FINDING_NOTE, /* neither good nor bad: another maker's hardware is not there */
    FINDING_WARNING,
    FINDING_FAILED,
} finding_outcome_t;

typedef struct {
    ctl_report_t *report;
    bool verbose;
    unsigned counts[FINDING_FAILED + 1];
    dev_error_t output; /* the first failure to print */
} findings_t;

typedef struct {
    const char *check;   /* a stable name: "round_trip" */
    const char *subject; /* for people: "round trip", "hip:0" */
    finding_outcome_t outcome;
    const char *remedy; /* may be NULL */
    json_t *facts;      /* further keys for --json; taken, and may be NULL */
} finding_t;

/* The format says what was found. */
void findings_add(findings_t *findings, finding_t entry, const char *format, ...) DEV_PRINTF(3, 4);

/* A line under the latest entry. Does nothing under --json. */
void findings_aside(findings_t *findings, const char *label, const char *format, ...)
    DEV_PRINTF(3, 4);

/* Prints the last line. Fails if any entry did, or if output was lost. */
dev_status_t findings_finish(findings_t *findings, dev_error_t *err);

/* The checks of a node, in backends.c and devices.c. */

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
