/* Whether work fits in memory, asked before allocating it: Linux grants more than it has, and kills
 * whoever then uses it. */
#ifndef DEVCTL_JOB_ROOM_H
#define DEVCTL_JOB_ROOM_H

#include <devclient.h>

#include "proto/base/error.h"

/* The bytes that the session's device had free when the session opened, and no more than this host
 * has now if the device is this host's CPU. */
uint64_t ctl_room_on_device(const dev_session_t *session);

/* `session` may be NULL if there are no device bytes. */
dev_status_t ctl_room_check(const dev_session_t *session, uint64_t device_bytes,
                            uint64_t host_bytes, dev_error_t *err);

/* Whether a failure, of the check or of the daemon, says that something smaller might fit. */
static inline bool ctl_room_ran_out(dev_status_t status)
{
    return status == DEV_ERR_NO_MEMORY || status == DEV_ERR_LIMIT;
}

#endif
