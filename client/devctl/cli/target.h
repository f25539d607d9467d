/* The daemon and the device that a command works on. Nothing is started or contacted until the
 * command asks for a connection. */
#ifndef DEVCTL_CLI_TARGET_H
#define DEVCTL_CLI_TARGET_H

#include <devclient.h>
#include <jansson.h>

#include "proto/base/error.h"
#include "proto/wire/wire.h"

typedef struct {
    /* From the command line; zero for the default. */
    const char *endpoint;
    const char *device;
    const char *key, *server_key;
    int64_t timeout_ns;
    bool local;

    bool one_of_many;        /* a child process, whose parent owns any private daemon */
    bool watches_contention; /* from when the session opens */
    struct {                 /* as of the latest result */
        dev_timer_t timer;
        uint64_t device_ns, other_sessions;
    } contention;

    const char *reached; /* the endpoint in full, once connected */
    dev_node_t *node;
    dev_session_t *session;
} ctl_target_t;

/* The options for connections of the caller's own. Under --local this starts the private daemon,
 * the first time. The strings are valid until ctl_target_close(). */
dev_status_t ctl_target_options(ctl_target_t *target, dev_connect_options_t *out_options,
                                dev_error_t *err);

/* The target's own node and session, opened on first use. The target closes them. */
dev_status_t ctl_target_node(ctl_target_t *target, dev_error_t *err);
dev_status_t ctl_target_session(ctl_target_t *target, dev_error_t *err);

/* dev_node_info() and dev_node_kernels() on that node. */
dev_status_t ctl_target_info(ctl_target_t *target, const dev_node_info_t **out_info,
                             dev_error_t *err);
dev_status_t ctl_target_kernels(ctl_target_t *target, const char *device,
                                const dev_kernel_info_t *const **out_kernels, dev_error_t *err);

/* Adds to a benchmark's result whether other sessions used the device since the one before: shared,
 * other_sessions and others_device_us. The device's time is all sessions' time, so what this
 * session's timer cannot account for was somebody else's, however brief. */
dev_status_t ctl_target_note_contention(ctl_target_t *target, json_t *result, dev_error_t *err);

/* Fails if a private daemon did not stop cleanly. */
dev_status_t ctl_target_close(ctl_target_t *target, dev_error_t *err);

/* The status of a result that fails its check. */
#define CTL_ERR_WRONG DEV_ERR_RANGE

/* Passes on the status of a library call, and puts its message in `err`. */
static inline dev_status_t ctl_call(dev_status_t status, dev_error_t *err)
{
    if (status != DEV_OK)
        dev_error_set(err, status, "%s", dev_last_error());
    return status;
}

/* DEV_TRY for a library call. */
#define CTL_TRY(call, err) DEV_TRY(ctl_call(call, err))

/* In local.c. The private daemon of --local. A process has at most one, and however the process
 * ends, the daemon and its socket go with it. */

/* Starts $DEVD_PROGRAM, else the devd beside this program, else the one on PATH, and waits until it
 * listens. `device` may be NULL. If it does not start, its log goes to standard error.
 * *out_endpoint is valid for the life of the process. */
dev_status_t ctl_local_start(const char *device, int64_t timeout_ns, const char **out_endpoint,
                             dev_error_t *err);

/* Returns once the daemon is gone, if there was one. Fails, and shows its log, if it ended badly.
 */
dev_status_t ctl_local_stop(dev_error_t *err);

#endif
