/* Runs a command on several nodes, or on all their devices, and reports it as one table. */
#ifndef DEVCTL_CLI_FLEET_FLEET_H
#define DEVCTL_CLI_FLEET_FLEET_H

#include "client/devctl/cli/command.h"

#define CTL_ALL_DEVICES "all"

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

#endif
