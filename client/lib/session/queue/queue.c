#include "client/lib/session/queue/queue.h"

#include <string.h>

#define MAX_BACKLOG 256 /* backlog entries, so at most 20 MiB of sealed batches */

/* After each use of the path: a failure other than a timeout or an interrupt loses the session. */
static dev_status_t note_path_status(dev_session_t *session, dev_status_t status, dev_error_t *err)
{
    session->path_used = true;
    if (status == DEV_OK || dev_wait_gave_up(status))
        return status;
    if (status == DEV_ERR_UNREACHABLE) {
        err->status = DEV_ERR_SESSION_LOST;
        dev_error_prefix(err, "session lost: ");
    }
    session->lost = *err;
    return err->status;
}

/* Gives the path all that it has room for. */
static dev_status_t transmit(dev_session_t *session, bool open_too, dev_error_t *err)
{
    dev_record_t piece;
    while (dev_outbox_peek(&session->outbox, open_too, &piece)) {
        int64_t start_ns = dev_trace_now(session->trace);
        bool in_place = dev_zero_copy_covers(&session->zero_copy, piece.bulk);
        dev_record_t record = {.body_size = piece.body_size,
                               .bulk_size = in_place ? 0 : piece.bulk_size};
        DEV_TRY(note_path_status(session, session->path->claim(session, &record, err), err));
        if (!record.body)
            break;
        memcpy(record.body, piece.body, piece.body_size);
        dev_bulk_hand_over(&session->handover, record.bulk, piece.bulk, record.bulk_size);
        if (in_place)
            DEV_TRY(note_path_status(
                session, dev_zero_copy_attach(session, piece.bulk, piece.bulk_size, err), err));
        session->path->commit(session);
        dev_outbox_pop(&session->outbox);
        if (session->trace)
            dev_trace_piece(session, "send", &piece, start_ns);
    }
    return DEV_OK;
}

dev_status_t dev_queue_send(dev_session_t *session, dev_error_t *err)
{
    session->questions_sent = session->replies.issued;
    if (session->trace)
        dev_trace_sending(session);
    DEV_TRY(transmit(session, true, err));
    return note_path_status(session, dev_outbox_seal(&session->outbox, err), err);
}

dev_status_t dev_queue_poll(dev_session_t *session, dev_error_t *err)
{
    DEV_TRY(note_path_status(session, session->path->poll(session, err), err));
    return transmit(session, false, err);
}

dev_status_t dev_queue_nudge(dev_session_t *session, dev_error_t *err)
{
    DEV_TRY(dev_queue_send(session, err));
    return dev_queue_poll(session, err);
}

static dev_status_t wait_a_little(dev_session_t *session, dev_error_t *err)
{
    if (session->trace)
        dev_trace_file_flush(false);
    DEV_TRY(note_path_status(session, session->path->wait(session, err), err));
    return transmit(session, false, err);
}

static dev_status_t wait_for_backlog(dev_session_t *session, size_t most, dev_error_t *err)
{
    while (session->outbox.backlog_count > most)
        DEV_TRY(wait_a_little(session, err));
    return DEV_OK;
}

static dev_status_t reserve_bytes(dev_session_t *session, size_t body_size, size_t bulk_size,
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
    return reserve_bytes(session, commands * DEV_MAX_COMMAND_BYTES, bulk_size, err);
}

dev_status_t dev_queue_command(dev_session_t *session, const dev_command_t *command,
                               dev_error_t *err)
{
    DEV_TRY(reserve_bytes(session, dev_command_bytes(command), 0, err));
    dev_outbox_add(&session->outbox, command, NULL, 0);
    return DEV_OK;
}

dev_status_t dev_queue_question(dev_session_t *session, dev_command_t command,
                                dev_awaited_t awaited, uint64_t *out_id, dev_error_t *err)
{
    awaited.code = (dev_command_code_t)command.code;
    DEV_TRY(reserve_bytes(session, dev_command_bytes(&command), 0, err));
    /* After a failed wait the caller's memory must not be in use, and only ending the session
     * ensures that. */
    if (dev_replies_expect(&session->replies, awaited, out_id, err) != DEV_OK)
        return note_path_status(session, err->status, err);
    command.params[0].integer = (int64_t)*out_id;
    dev_outbox_add(&session->outbox, &command, NULL, 0);
    if (session->trace && awaited.size)
        dev_trace_read(session, *out_id, awaited.size);
    return DEV_OK;
}

dev_status_t dev_queue_claim(dev_session_t *session, const dev_command_t *command, size_t bulk_size,
                             bool wait, dev_record_t *out_record, dev_error_t *err)
{
    char packed[DEV_MAX_COMMAND_BYTES];
    dev_writer_t body;
    dev_writer_init(&body, packed, sizeof packed);
    dev_command_pack(command, &body);
    *out_record = (dev_record_t){.body_size = body.size, .bulk_size = bulk_size};
    DEV_TRY(dev_queue_nudge(session, err));
    for (;;) {
        if (!session->outbox.backlog_count)
            DEV_TRY(note_path_status(session, session->path->claim(session, out_record, err), err));
        if (out_record->body)
            memcpy(out_record->body, packed, body.size);
        if (out_record->body || !wait)
            return DEV_OK;
        DEV_TRY(wait_a_little(session, err));
    }
}

void dev_queue_commit(dev_session_t *session, const dev_record_t *record)
{
    int64_t start_ns = dev_trace_now(session->trace);
    session->path->commit(session);
    session->outbox.commands++;
    session->outbox.bytes_written += record->bulk_size;
    if (session->trace)
        dev_trace_piece(session, "send", record, start_ns);
}

dev_status_t dev_queue_drain(dev_session_t *session, dev_error_t *err)
{
    return wait_for_backlog(session, 0, err);
}

dev_status_t dev_queue_drain_from(dev_session_t *session, const void *data, size_t size,
                                  dev_error_t *err)
{
    dev_zero_copy_begin(session, data, size);
    dev_status_t status = dev_queue_nudge(session, err);
    if (status == DEV_OK)
        status = dev_queue_drain(session, err);
    DEV_TRY(note_path_status(session, dev_zero_copy_end(session, err), err));
    return status;
}

dev_status_t dev_queue_flush(dev_session_t *session, dev_error_t *err)
{
    DEV_TRY(dev_queue_nudge(session, err));
    while (session->outbox.backlog_count || session->path->has_unsent(session))
        DEV_TRY(wait_a_little(session, err));
    return DEV_OK;
}

dev_status_t dev_queue_await(dev_session_t *session, uint64_t id, dev_error_t *err)
{
    session->round_trips += id > session->questions_sent;
    dev_status_t status = dev_queue_send(session, err);
    while (status == DEV_OK && !dev_replies_settled(&session->replies, id))
        status = wait_a_little(session, err);
    /* A reply counts even if the session's end came with it. The next call will tell of that. */
    return dev_replies_settled(&session->replies, id) ? DEV_OK : status;
}

dev_status_t dev_queue_ask_for(dev_session_t *session, dev_command_t command, dev_awaited_t awaited,
                               dev_error_t *err)
{
    dev_error_t failure;
    failure.status = DEV_OK;
    uint64_t id;
    awaited.failure = &failure;
    DEV_TRY(dev_queue_question(session, command, awaited, &id, err));
    dev_status_t status = dev_queue_await(session, id, err);
    dev_replies_abandon(&session->replies, id);
    if (status != DEV_OK && awaited.document)
        dev_document_destroy(awaited.document);
    return status == DEV_OK ? dev_error_pass(err, &failure) : status;
}

dev_status_t dev_queue_ask(dev_session_t *session, dev_command_t command,
                           dev_document_t *out_document, dev_error_t *err)
{
    if (out_document)
        *out_document = (dev_document_t){NULL, 0, 0};
    return dev_queue_ask_for(session, command, (dev_awaited_t){.document = out_document}, err);
}

dev_status_t dev_queue_wait(dev_session_t *session, bool keep_errors, dev_error_t *err)
{
    uint64_t id;
    dev_command_t wait = {.code = DEV_CMD_WAIT, .params = {{0}, {keep_errors}}};
    DEV_TRY(dev_queue_question(session, wait, (dev_awaited_t){.size = 0}, &id, err));
    DEV_TRY(dev_queue_await(session, id, err));
    return keep_errors ? DEV_OK : dev_replies_report(&session->replies, err);
}
