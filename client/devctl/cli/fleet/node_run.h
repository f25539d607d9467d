/* One run of a command on one node or device, in a process of its own, so that no node can stop the
 * rest. The caller has one thread and no open connection. */
#ifndef DEVCTL_CLI_FLEET_NODE_RUN_H
#define DEVCTL_CLI_FLEET_NODE_RUN_H

#include "client/devctl/cli/command.h"
#include "client/devctl/cli/fleet/hosts.h"

typedef struct {
    const ctl_host_t *host;
    const char *device; /* NULL for the command's default */

    /* The objects that --json would print. After a failure the last has "error" and "status". A
     * run that has them beforehand is not run. */
    json_t *results;
} ctl_node_run_t;

/* Runs them all, `parallel` at a time. The caller releases each one's results. */
void ctl_node_runs_execute(ctl_node_run_t *runs, size_t count, size_t parallel,
                           const ctl_command_t *command, const ctl_context_t *context);

/* The result that says how it failed, or NULL. */
json_t *ctl_node_run_failure(const ctl_node_run_t *run);

/* In tally.c. Prints the runs, and leaves them in report->results. Fails if any run did. */
dev_status_t ctl_tally_report(const ctl_node_run_t *runs, size_t count, const ctl_sheet_t *sheet,
                              ctl_report_t *report, dev_error_t *err);

#endif
