/* Sends a long write over ZeroMQ from the caller's own memory. A copy would add about a sixth to
 * the CPU time of the upload.
 *
 * A write cannot return before all but its last window is acknowledged, so sending that part in
 * place costs no further wait. Only a write that gives up must get its memory back from libzmq. */
#ifndef DEV_CLIENT_SESSION_QUEUE_ZERO_COPY_H
#define DEV_CLIENT_SESSION_QUEUE_ZERO_COPY_H

#include <devclient.h>
#include <stdatomic.h>

#include "proto/base/error.h"

/* Zeroed, it covers nothing. */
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
