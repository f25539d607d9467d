#include "client/lib/queue.h"

#define MAX_BACKLOG 256 /* parcels, so at most 20 MiB of sealed batches */

static dev_status_t lose(dev_session_t *session, dev_error_t *err)
{
    if (err->status == DEV_ERR_UNREACHABLE) {
        err->status = DEV_ERR_SESSION_LOST;
        dev_error_prefix(err, "session lost: ");
    }
    session->lost = *err;
    return err->status;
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
    for (; (message = dev_stream_peek(stream)); dev_stream_consume(stream))
        DEV_TRY(dev_replies_deliver(&session->replies, message, &session->link.reader, err));
    return DEV_OK;
}

/* Takes in at most one message. Only a wait that gave up leaves the session alive after a failure.
 */
static dev_status_t receive(dev_session_t *session, bool wait, bool *out_received, dev_error_t *err)
{
    dev_message_t *message;
    dev_status_t status =
        wait ? dev_link_wait(&session->link, dev_stream_has_due(&session->stream), &message, err)
             : dev_link_poll(&session->link, &message, err);
    *out_received = message != NULL;
    if (message)
        status = take_message(session, message, err);
    if (session->reconnects != session->link.reconnects) {
        session->reconnects = session->link.reconnects;
        dev_stream_resume(&session->stream);
    }
    return status == DEV_OK || dev_wait_gave_up(status) ? status : lose(session, err);
}

/* Each message leaves as soon as it is made, while its bytes are still in the cache. */
static dev_status_t transmit(dev_session_t *session, dev_error_t *err)
{
    for (;;) {
        dev_stream_transmit(&session->stream, session->link.socket.handle, NULL);
        if (!dev_outbox_backlog(&session->outbox) || !dev_stream_has_credit(&session->stream))
            return DEV_OK;
        if (dev_outbox_feed(&session->outbox, &session->stream, err) != DEV_OK)
            return lose(session, err);
    }
}

static dev_status_t wait_a_little(dev_session_t *session, dev_error_t *err)
{
    bool received;
    DEV_TRY(receive(session, true, &received, err));
    return transmit(session, err);
}

static dev_status_t wait_for_backlog(dev_session_t *session, size_t most, dev_error_t *err)
{
    while (dev_outbox_backlog(&session->outbox) > most)
        DEV_TRY(wait_a_little(session, err));
    return DEV_OK;
}

static dev_status_t seal(dev_session_t *session, dev_error_t *err)
{
    return dev_outbox_seal(&session->outbox, err) == DEV_OK ? DEV_OK : lose(session, err);
}

dev_status_t dev_queue_nudge(dev_session_t *session, dev_error_t *err)
{
    DEV_TRY(seal(session, err));
    for (bool received = true; received;)
        DEV_TRY(receive(session, false, &received, err));
    return transmit(session, err);
}

dev_status_t dev_queue_reserve_bytes(dev_session_t *session, size_t body_size, size_t bulk_size,
                                     dev_error_t *err)
{
    if (!dev_outbox_fits(&session->outbox, body_size, bulk_size)) {
        if (body_size > DEV_MAX_BODY)
            return dev_fail(err, DEV_ERR_LIMIT, "the command takes %zu bytes; the limit is %zu",
                            body_size, DEV_MAX_BODY);
        DEV_TRY(dev_queue_nudge(session, err));
    }
    return wait_for_backlog(session, MAX_BACKLOG, err);
}

dev_status_t dev_queue_reserve(dev_session_t *session, size_t commands, size_t bulk_size,
                               dev_error_t *err)
{
    return dev_queue_reserve_bytes(session, commands * DEV_MAX_COMMAND_BYTES, bulk_size, err);
}

dev_status_t dev_queue_command(dev_session_t *session, const dev_command_t *command,
                               dev_error_t *err)
{
    DEV_TRY(dev_queue_reserve_bytes(session, dev_command_bytes(command), 0, err));
    dev_outbox_add(&session->outbox, command, NULL, 0);
    return DEV_OK;
}

dev_status_t dev_queue_question(dev_session_t *session, dev_command_t command,
                                dev_awaited_t awaited, uint64_t *out_id, dev_error_t *err)
{
    awaited.code = (dev_command_code_t)command.code;
    DEV_TRY(dev_queue_reserve_bytes(session, dev_command_bytes(&command), 0, err));
    DEV_TRY(dev_replies_expect(&session->replies, awaited, out_id, err));
    command.params[0].integer = (int64_t)*out_id;
    dev_outbox_add(&session->outbox, &command, NULL, 0);
    return DEV_OK;
}

dev_status_t dev_queue_drain(dev_session_t *session, dev_error_t *err)
{
    return wait_for_backlog(session, 0, err);
}

dev_status_t dev_queue_flush(dev_session_t *session, dev_error_t *err)
{
    DEV_TRY(dev_queue_nudge(session, err));
    while (dev_outbox_backlog(&session->outbox) || dev_stream_has_due(&session->stream))
        DEV_TRY(wait_a_little(session, err));
    return DEV_OK;
}

dev_status_t dev_queue_await(dev_session_t *session, uint64_t id, dev_error_t *err)
{
    session->round_trips +=
        dev_outbox_is_open(&session->outbox) && !dev_replies_settled(&session->replies, id);
    DEV_TRY(seal(session, err));
    DEV_TRY(transmit(session, err));
    while (!dev_replies_settled(&session->replies, id))
        DEV_TRY(wait_a_little(session, err));
    return DEV_OK;
}

dev_status_t dev_queue_ask(dev_session_t *session, dev_command_t command,
                           dev_document_t *out_document, dev_error_t *err)
{
    dev_error_t failure;
    failure.status = DEV_OK;
    uint64_t id;
    if (out_document)
        *out_document = (dev_document_t){NULL, 0, 0};
    DEV_TRY(dev_queue_question(session, command,
                               (dev_awaited_t){.document = out_document, .failure = &failure}, &id,
                               err));
    dev_status_t status = dev_queue_await(session, id, err);
    dev_replies_abandon(&session->replies, id);
    if (status != DEV_OK && out_document)
        dev_document_destroy(out_document);
    if (status != DEV_OK || failure.status == DEV_OK)
        return status;
    *err = failure;
    return failure.status;
}
