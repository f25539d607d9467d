/* A session as the rest of the library sees it. */
#ifndef DEV_CLIENT_SESSION_SESSION_H
#define DEV_CLIENT_SESSION_SESSION_H

#include "client/lib/call.h"
#include "client/lib/connect/link.h"
#include "client/lib/connect/shm_claim.h"
#include "client/lib/session/handles.h"
#include "client/lib/session/queue/path.h"
#include "client/lib/session/queue/replies.h"
#include "client/lib/trace/trace.h"
#include "proto/transport/bulk.h"
#include "proto/transport/stream.h"
#include "proto/wire/caps.h"
#include "proto/wire/outline.h"

struct dev_session {
    dev_link_t link;
    dev_error_t lost; /* once set, the answer to every call */

    const dev_path_t *path; /* NULL until the daemon has welcomed the session */
    bool path_used;         /* by the call that has entered */
    dev_shared_t shared;    /* the shared path's */
    dev_stream_t stream;    /* the ZeroMQ path's, with the next five */
    unsigned reconnects;    /* the link's count when the stream last resumed */
    dev_message_t *claimed;
    dev_zero_copy_t zero_copy;
    uint64_t cancelled;
    bool cancel_due;

    dev_device_info_t *device;
    dev_caps_t caps;

    dev_handles_t tensors; /* of dev_view_t */
    uint64_t storages;
    dev_handles_t timers; /* of pointers from malloc() */

    dev_handles_t modules; /* of pointers to dev_remote_t, NULL while only reserved */
    void (*destroy_module)(void *remote); /* set with the first, so that a program without modules
                                             links none of their code */

    /* Set when graphs are first used. The close calls the second, which frees their memory and
     * queues nothing. */
    struct dev_graphs *graphs;
    void (*destroy_graphs)(dev_session_t *session);

    struct dev_reads *reads; /* NULL until one is started */
    dev_trace_t *trace;
    dev_op_hook_t *op_hook;
    void *op_hook_context;
    bool in_op_hook;
    bool has_op_supported; /* a daemon that lacks the command would never answer it */

    uint64_t round_trips, questions_sent;
    dev_replies_t replies;
    dev_outbox_t outbox;
    dev_handover_t handover;
};

/* Every public call on a session runs between an enter and a leave, which returns `status`. A trace
 * shows the call under the function's name. */
#define dev_session_enter(session) dev_session_enter_as(session, __func__)
dev_status_t dev_session_enter_as(dev_session_t *session, const char *function);
dev_status_t dev_session_enter_even_if_lost(dev_session_t *session, const char *function);
dev_status_t dev_session_leave(dev_session_t *session, dev_status_t status);

/* For a path: takes in one message of replies. */
dev_status_t dev_session_deliver(dev_session_t *session, const dev_record_t *piece,
                                 dev_error_t *err);

/* Gives the call that has entered a whole new timeout, for the next part of its work. */
void dev_session_restart_deadline(dev_session_t *session);

/* Whether a wait gave up with the work still going on: at its deadline, or when interrupted. */
static inline bool dev_wait_gave_up(dev_status_t status)
{
    return status == DEV_ERR_TIMEOUT || status == DEV_ERR_INTERRUPTED;
}

/* Puts the command's name before the message of a call that was refused. Returns `status`. */
dev_status_t dev_session_blame(uint64_t code, dev_status_t status);

/* What a call that has entered may use, from tensor.c and transfer.c. */
dev_status_t dev_tensors_create(dev_session_t *session, const dev_layout_t *layout,
                                dev_tensor_t *out_tensor, dev_error_t *err);
/* Gives a checked view a handle, and queues the command that makes it. */
dev_status_t dev_tensors_adopt(dev_session_t *session, const dev_view_t *view,
                               dev_command_t *command, dev_tensor_t *out_tensor, dev_error_t *err);
dev_status_t dev_tensors_free(dev_session_t *session, dev_tensor_t *tensor, dev_error_t *err);
dev_status_t dev_tensors_write(dev_session_t *session, dev_tensor_t tensor, size_t offset,
                               const void *data, size_t size, bool wait, dev_error_t *err);
/* Only queues. `failure` is as in dev_awaited_t. */
dev_status_t dev_tensors_read(dev_session_t *session, dev_tensor_t tensor, size_t offset,
                              void *data, size_t size, dev_error_t *failure, uint64_t *out_id,
                              dev_error_t *err);

/* From ops.c: dev_op_supported(), of an op that has passed its check. */
dev_status_t dev_ops_ask_supported(dev_session_t *session, const dev_op_t *op, dev_error_t *err);

/* The outline of the graph that is being recorded, or NULL. */
dev_outline_t *dev_graphs_recording(const dev_session_t *session);

/* From read.c. The first is for the end of each call that has used the path, which may have
 * consumed the event that would have made the session's descriptor readable. The second accepts
 * NULL. */
void dev_reads_keep_watch(dev_session_t *session);
void dev_reads_destroy(struct dev_reads *reads);

#endif
