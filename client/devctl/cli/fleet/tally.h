/* The results of many runs as one table, in which a slow device stands out. */
#ifndef DEVCTL_CLI_FLEET_TALLY_H
#define DEVCTL_CLI_FLEET_TALLY_H

#include "client/devctl/cli/fleet/node_run.h"

/* Prints them, and leaves them in report->results. Fails if any run did. */
dev_status_t ctl_tally_report(const ctl_node_run_t *runs, size_t count, const ctl_sheet_t *sheet,
                              ctl_report_t *report, dev_error_t *err);

#endif
