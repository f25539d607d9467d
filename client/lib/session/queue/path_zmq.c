/* The path through the front: the session's numbered streams, on the link's socket. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/session/session.h"
#include "proto/base/clock.h"

static void transmit(dev_session_t *session)
{
    void *socket = session->link.socket.handle;
    if (session->reconnects != session->link.reconnects) {
        session->reconnects = session->link.reconnects;
        session->cancel_due = session->cancelled != 0;
        dev_stream_resume(&session->stream);
    }
    if (session->cancel_due) {
        dev_envelope_t cancel = {DEV_MSG_CANCEL, session->stream.token, session->cancelled, 0};
        session->cancel_due = dev_envelope_send(socket, NULL, &cancel, NULL) != DEV_SENT;
    }
    dev_stream_transmit(&session->stream, socket, NULL);
}

static dev_status_t claim(dev_session_t *session, dev_record_t *record, dev_error_t *err)
{
    record->body = NULL;
    if (!dev_stream_has_credit(&session->stream))
        return DEV_OK;
    dev_message_destroy(&session->claimed);
    dev_message_t *message = session->claimed =
        dev_message_create(NULL, record->body_size, NULL, record->bulk_size);
    if (!message)
        return dev_out_of_memory(err);
    record->body = zmq_msg_data(&message->body);
    record->bulk = zmq_msg_data(&message->bulk);
    return DEV_OK;
}

/* Each message leaves as soon as it is made, while its bytes are still in the cache. */
static void commit(dev_session_t *session)
{
    dev_stream_push(&session->stream, session->claimed);
    session->claimed = NULL;
    transmit(session);
}

static bool has_unsent(const dev_session_t *session)
{
    return session->cancel_due || dev_stream_has_due(&session->stream);
}

/* Takes the message over. */
static dev_status_t take_message(dev_session_t *session, dev_message_t *message, dev_error_t *err)
{
    dev_stream_t *stream = &session->stream;
    uint64_t kind = message->envelope.kind;
    bool ours = dev_token_equal(&message->envelope.token, &stream->token);
    if (!ours || (kind != DEV_MSG_DATA && kind != DEV_MSG_ACK && kind != DEV_MSG_RESUME)) {
        dev_status_t status = ours && kind == DEV_MSG_ERROR
                                  ? dev_error_unpack(message, &session->link.reader, err)
                                  : DEV_OK;
        dev_message_destroy(&message);
        return status;
    }
    DEV_TRY(dev_stream_receive(stream, message, err));
    for (; (message = dev_stream_peek(stream)); dev_stream_consume(stream)) {
        dev_record_t piece = {zmq_msg_data(&message->body), zmq_msg_data(&message->bulk),
                              zmq_msg_size(&message->body), zmq_msg_size(&message->bulk)};
        DEV_TRY(dev_session_deliver(session, &piece, err));
    }
    return DEV_OK;
}

static dev_status_t take_replies(dev_session_t *session, dev_error_t *err)
{
    for (;;) {
        dev_message_t *message;
        DEV_TRY(dev_link_receive(&session->link, ZMQ_DONTWAIT, &message, err));
        if (!message)
            break;
        DEV_TRY(take_message(session, message, err));
    }
    DEV_TRY(dev_link_check(&session->link, err));
    transmit(session);
    return DEV_OK;
}

static dev_status_t wait_a_little(dev_session_t *session, dev_error_t *err)
{
    dev_message_t *message;
    DEV_TRY(dev_link_wait(&session->link, has_unsent(session), &message, err));
    if (message)
        DEV_TRY(take_message(session, message, err));
    transmit(session);
    return DEV_OK;
}

static void cancel(dev_session_t *session, uint64_t last_command)
{
    session->cancelled = last_command;
    session->cancel_due = true;
    transmit(session);
}

static void descriptors(dev_session_t *session, int out_fds[DEV_PATH_DESCRIPTORS])
{
    out_fds[0] = dev_socket_get(session->link.socket.handle, ZMQ_FD);
    out_fds[1] = dev_socket_get(session->link.socket.monitor, ZMQ_FD);
}

/* A socket's descriptor signals only edges, and any call on the socket can swallow one. Asking for
 * its events is what makes the next one sure. */
static int64_t arm(dev_session_t *session)
{
    const dev_link_t *link = &session->link;
    int events = dev_socket_get(link->socket.monitor, ZMQ_EVENTS) |
                 dev_socket_get(link->socket.handle, ZMQ_EVENTS);
    return events & ZMQ_POLLIN   ? 0
           : has_unsent(session) ? dev_now_ns() + DEV_MS
           : link->down_ns       ? link->down_ns + link->lease_ns + 1
                                 : DEV_NEVER;
}

/* If this is lost, the daemon's lease ends the session instead. */
static void say_bye(dev_session_t *session)
{
    dev_message_destroy(&session->claimed);
    dev_link_send_before_close(
        &session->link, &(dev_envelope_t){.kind = DEV_MSG_BYE, .token = session->stream.token});
}

const dev_path_t dev_zmq_path = {
    claim, commit, has_unsent, take_replies, wait_a_little, cancel, descriptors, arm, say_bye,
};

/* ---- Sending from the caller's memory ---- */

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
