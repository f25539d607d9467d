/* The nodes that a command works on. */
#ifndef DEVCTL_CLI_FLEET_HOSTS_H
#define DEVCTL_CLI_FLEET_HOSTS_H

#include "proto/base/error.h"

#define CTL_MAX_HOSTS 4096

typedef struct {
    char *endpoint;   /* in full; NULL for the default */
    char *server_key; /* a key, or its file; NULL for the command line's */
} ctl_host_t;

/* Zeroed, it is empty. */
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

void ctl_hosts_destroy(ctl_hosts_t *hosts);

#endif
