/* Runs the ledger's wanted cases, and finds the case that caused each fault. */
#ifndef DEVCTL_CONFORMANCE_RUNNER_H
#define DEVCTL_CONFORMANCE_RUNNER_H

#include "client/devctl/cli/report.h"
#include "client/devctl/conformance/ledger.h"

/* A bad outcome is a result, and is said on `report` when it is certain. The call fails only if the
 * run cannot go on; the cases that it did not settle are then left as they were. */
dev_status_t ctl_run_cases(ctl_subject_t *subject, ctl_ledger_t *ledger, size_t jobs,
                           ctl_report_t *report, dev_error_t *err);

#endif
