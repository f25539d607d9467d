/* Whether other sessions used the device while a benchmark ran. The device's time is all sessions'
 * time, so what this session's timer cannot account for was somebody else's, however brief. */
#ifndef DEVCTL_CLI_CONTENTION_H
#define DEVCTL_CLI_CONTENTION_H

#include <devclient.h>
#include <jansson.h>

#include "proto/base/error.h"

/* The fields are private. */
typedef struct {
    dev_timer_t timer;
    uint64_t device_ns, other_sessions;
} ctl_contention_t;

/* The session has no work queued. */
dev_status_t ctl_contention_watch(ctl_contention_t *contention, dev_node_t *node,
                                  dev_session_t *session, dev_error_t *err);

/* Adds shared, other_sessions and others_device_us to `result`, and watches afresh. */
dev_status_t ctl_contention_describe(ctl_contention_t *contention, dev_node_t *node,
                                     dev_session_t *session, json_t *result, dev_error_t *err);

#endif
