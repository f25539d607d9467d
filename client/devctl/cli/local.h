/* The private daemon of --local. A process has at most one, and however the process ends, the
 * daemon and its socket go with it. */
#ifndef DEVCTL_CLI_LOCAL_H
#define DEVCTL_CLI_LOCAL_H

#include "proto/base/error.h"

/* Starts $DEVD_PROGRAM, else the devd beside this program, else the one on PATH, and waits until it
 * listens. `device` may be NULL. If it does not start, its log goes to standard error.
 * *out_endpoint is valid for the life of the process. */
dev_status_t ctl_local_start(const char *device, int64_t timeout_ns, const char **out_endpoint,
                             dev_error_t *err);

/* Returns once the daemon is gone, if there was one. Fails, and shows its log, if it ended badly.
 */
dev_status_t ctl_local_stop(dev_error_t *err);

#endif
