#include "client/lib/session/queue/zero_copy.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/session/session.h"
#include "proto/base/clock.h"

#define GRACE_NS (100 * DEV_MS) /* for libzmq to send what it holds */

void dev_zero_copy_begin(dev_session_t *session, const void *data, size_t size)
{
    if (session->path != &dev_zmq_path || size <= DEV_WINDOW)
        return;
    session->zero_copy.start = (uintptr_t)data;
    session->zero_copy.size = size - DEV_WINDOW;
}

/* On whichever thread drops the frame last. */
static void return_frame(void *bytes, void *zero_copy)
{
    (void)bytes;
    atomic_fetch_sub(&((dev_zero_copy_t *)zero_copy)->frames, 1);
}

dev_status_t dev_zero_copy_attach(dev_session_t *session, const void *bytes, size_t size,
                                  dev_error_t *err)
{
    zmq_msg_t frame;
    if (zmq_msg_init_data(&frame, (void *)bytes, size, return_frame, &session->zero_copy) != 0)
        return dev_out_of_memory(err);
    atomic_fetch_add(&session->zero_copy.frames, 1);
    zmq_msg_move(&session->claimed->bulk, &frame);
    return DEV_OK;
}

/* The stream may have to send them again. One that finds no memory is left empty. */
static bool copy_kept_frames(dev_session_t *session)
{
    bool whole = true;
    for (dev_message_t *message = STAILQ_FIRST(&session->stream.unacked); message;
         message = STAILQ_NEXT(message, link)) {
        zmq_msg_t *frame = &message->bulk, copy;
        if (!dev_zero_copy_covers(&session->zero_copy, zmq_msg_data(frame)))
            continue;
        if (zmq_msg_init_size(&copy, zmq_msg_size(frame)) == 0) {
            memcpy(zmq_msg_data(&copy), zmq_msg_data(frame), zmq_msg_size(frame));
        } else {
            zmq_msg_init(&copy);
            whole = false;
        }
        zmq_msg_move(frame, &copy);
    }
    return whole;
}

/* Asking a socket for its events is what lets it finish with a connection. */
static bool await_frames(dev_session_t *session, int64_t deadline_ns)
{
    while (atomic_load(&session->zero_copy.frames) && dev_now_ns() < deadline_ns) {
        dev_socket_get(session->link.socket.handle, ZMQ_EVENTS);
        poll(NULL, 0, 1);
    }
    return atomic_load(&session->zero_copy.frames) == 0;
}

/* libzmq gives up a queued frame only with its connection. The streams resume on the next. */
static dev_status_t reconnect(dev_session_t *session, dev_error_t *err)
{
    dev_link_t *link = &session->link;
    dev_endpoint_t literal = dev_endpoint_of(&link->address);
    dev_endpoint_text_t name = dev_endpoint_text(&literal);
    TEMP_FAILURE_RETRY(zmq_disconnect(link->socket.handle, name.text));
    await_frames(session, DEV_NEVER);
    link->reconnects++;
    if (TEMP_FAILURE_RETRY(zmq_connect(link->socket.handle, name.text)) == 0)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_SESSION_LOST, "session lost: libzmq cannot reconnect to %s: %s",
                    link->endpoint.text, zmq_strerror(errno));
}

dev_status_t dev_zero_copy_end(dev_session_t *session, dev_error_t *err)
{
    bool whole = !session->zero_copy.size || copy_kept_frames(session);
    session->zero_copy.size = 0;
    if (!await_frames(session, dev_now_ns() + GRACE_NS))
        DEV_TRY(reconnect(session, err));
    return whole ? DEV_OK : dev_out_of_memory(err);
}
