/* The way that a session's bytes travel: as ZeroMQ messages through the daemon's front, or on the
 * daemon's host through the session's own channel.
 *
 * Replies go to the session's `replies`. Any failure ends the session, except that of a wait that
 * gave up. */
#ifndef DEV_CLIENT_SESSION_QUEUE_PATH_H
#define DEV_CLIENT_SESSION_QUEUE_PATH_H

#include <devclient.h>
#include <stdatomic.h>

#include "proto/transport/channel.h"

#define DEV_PATH_DESCRIPTORS 2

typedef struct {
    /* Finds room for a message of the record's sizes, and sets its pointers; or else its `body` to
     * NULL. The caller fills it and commits it, or else forgets it. */
    dev_status_t (*claim)(dev_session_t *session, dev_record_t *record, dev_error_t *err);
    void (*commit)(dev_session_t *session);

    /* Whether a message that was committed still needs a call in order to leave. */
    bool (*has_unsent)(const dev_session_t *session);

    /* Takes in what has arrived. */
    dev_status_t (*poll)(dev_session_t *session, dev_error_t *err);

    /* The same, once there may be a reply or more room, or after a while. */
    dev_status_t (*wait)(dev_session_t *session, dev_error_t *err);

    /* Tells the worker, ahead of all that is queued, to drop the ops up to that command. */
    void (*cancel)(dev_session_t *session, uint64_t last_command);

    /* For a caller that sleeps elsewhere. `arm` gives the time by which to poll again if none of
     * the descriptors has become readable: DEV_NEVER, or 0 for at once. */
    void (*descriptors)(dev_session_t *session, int out_fds[DEV_PATH_DESCRIPTORS]);
    int64_t (*arm)(dev_session_t *session);

    /* Ends the session at the daemon. */
    void (*close)(dev_session_t *session);
} dev_path_t;

extern const dev_path_t dev_zmq_path, dev_shared_path;

/* ---- Only the ZeroMQ path ---- */

/* Sends a long write over ZeroMQ from the caller's own memory. A copy would add about a sixth to
 * the CPU time of the upload.
 *
 * A write cannot return before all but its last window is acknowledged, so sending that part in
 * place costs no further wait. Only a write that gives up must get its memory back from libzmq.
 *
 * Zeroed, it covers nothing. */
typedef struct {
    uintptr_t start;
    size_t size;
    atomic_uint frames; /* that point into it, in the stream or in libzmq */
} dev_zero_copy_t;

void dev_zero_copy_begin(dev_session_t *session, const void *data, size_t size);

static inline bool dev_zero_copy_covers(const dev_zero_copy_t *zero_copy, const void *bytes)
{
    return (uintptr_t)bytes - zero_copy->start < zero_copy->size;
}

/* Makes covered bytes the bulk of the message that was claimed without any. */
dev_status_t dev_zero_copy_attach(dev_session_t *session, const void *bytes, size_t size,
                                  dev_error_t *err);

/* Returns once nothing points into the caller's memory. Fails only if the session is lost by it. */
dev_status_t dev_zero_copy_end(dev_session_t *session, dev_error_t *err);

#endif
