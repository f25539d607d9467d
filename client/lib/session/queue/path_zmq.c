/* The path through the front: the session's numbered streams, on the link's socket. */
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
        dev_piece_t piece = {zmq_msg_data(&message->body), zmq_msg_data(&message->bulk),
                             zmq_msg_size(&message->body), zmq_msg_size(&message->bulk)};
        DEV_TRY(dev_session_deliver(session, &piece, err));
    }
    return DEV_OK;
}

static dev_status_t take_replies(dev_session_t *session, dev_error_t *err)
{
    for (;;) {
        dev_message_t *message;
        DEV_TRY(dev_link_poll(&session->link, &message, err));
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
    dev_link_say_last(&session->link,
                      &(dev_envelope_t){.kind = DEV_MSG_BYE, .token = session->stream.token});
}

const dev_path_t dev_zmq_path = {
    claim, commit, has_unsent, take_replies, wait_a_little, cancel, descriptors, arm, say_bye,
};
