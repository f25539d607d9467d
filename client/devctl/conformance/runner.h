/* Runs the run_log's wanted cases, and finds the case that caused each fault. */
#ifndef DEVCTL_CONFORMANCE_RUNNER_H
#define DEVCTL_CONFORMANCE_RUNNER_H

#include "client/devctl/cli/report.h"
#include "client/devctl/conformance/run_log.h"

/* A bad outcome is a result, and is said on `report` when it is certain. The call fails only if the
 * run cannot go on; the cases that it did not settle are then left as they were. */
dev_status_t ctl_run_cases(ctl_tested_device_t *tested, ctl_run_log_t *run_log, size_t jobs,
                           ctl_report_t *report, dev_error_t *err);

#endif
