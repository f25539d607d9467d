/* Runs a command on several nodes, or on all their devices, and reports it as one table. */
#ifndef DEVCTL_CLI_FLEET_FLEET_H
#define DEVCTL_CLI_FLEET_FLEET_H

#include "client/devctl/cli/command.h"
#include "proto/base/file.h"
#include "proto/transport/endpoint.h"

typedef struct {
    const ctl_command_t *info; /* the command that lists a node's devices */

    /* From the command line. */
    ctl_texts_t endpoints;
    const char *hosts_file;
    int64_t parallel; /* 0: the default */
} ctl_fleet_t;

/* Whether they name more than one device of one node. */
bool ctl_fleet_is_wanted(const ctl_fleet_t *fleet, const ctl_target_t *target);

/* A node that fails is a row of its own, and makes this fail once the others have finished. */
dev_status_t ctl_fleet_run(const ctl_fleet_t *fleet, const ctl_command_t *command,
                           ctl_context_t *context, dev_error_t *err);

/* In hosts.c. The nodes that a command works on. */

#define CTL_MAX_HOSTS 4096

typedef struct {
    dev_endpoint_text_t endpoint; /* in full; "" for the default */
    dev_file_path_t server_key;   /* a key, or its file; "" for the command line's */
} ctl_host_t;

/* Zeroed, it is empty. The caller frees `hosts`. */
typedef struct {
    ctl_host_t *hosts;
    size_t count, capacity;
} ctl_hosts_t;

/* Copies both strings. A node that is already listed is an error. */
dev_status_t ctl_hosts_add(ctl_hosts_t *hosts, const char *endpoint, const char *server_key,
                           dev_error_t *err);

/* Adds a file's lines, each ENDPOINT [SERVER_KEY]. A key's file is found from the hosts file's
 * folder. */
dev_status_t ctl_hosts_read(ctl_hosts_t *hosts, const char *path, dev_error_t *err);

/* In node_run.c. One run of a command on one node or device, in a process of its own, so that no
 * node can stop the rest. The caller has one thread and no open connection. */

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
