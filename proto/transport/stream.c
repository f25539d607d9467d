#include "proto/transport/stream.h"

#include <inttypes.h>

_Static_assert(DEV_ACK_BYTES + DEV_MAX_COST <= DEV_WINDOW, "a stalled sender must be owed an ack");

static size_t cost_of(const dev_message_t *message)
{
    return DEV_MESSAGE_COST + zmq_msg_size(&message->body) + zmq_msg_size(&message->bulk);
}

/* Returns the cost of the message that it dropped. */
static size_t drop_first(dev_message_list_t *list)
{
    dev_message_t *message = STAILQ_FIRST(list);
    size_t cost = cost_of(message);
    STAILQ_REMOVE_HEAD(list, link);
    dev_message_destroy(&message);
    return cost;
}

void dev_stream_init(dev_stream_t *stream, const dev_token_t *token)
{
    *stream = (dev_stream_t){.token = *token};
    STAILQ_INIT(&stream->unacked);
    STAILQ_INIT(&stream->inbox);
}

void dev_stream_destroy(dev_stream_t *stream)
{
    while (!STAILQ_EMPTY(&stream->unacked))
        drop_first(&stream->unacked);
    while (!STAILQ_EMPTY(&stream->inbox))
        drop_first(&stream->inbox);
}

bool dev_stream_has_credit(const dev_stream_t *stream)
{
    return stream->unacked_cost + DEV_MAX_COST <= DEV_WINDOW;
}

void dev_stream_push(dev_stream_t *stream, dev_message_t *message)
{
    message->envelope = (dev_envelope_t){DEV_MSG_DATA, stream->token, ++stream->pushed, 0};
    STAILQ_INSERT_TAIL(&stream->unacked, message, link);
    stream->unacked_cost += cost_of(message);
    if (!stream->unsent)
        stream->unsent = message;
}

bool dev_stream_has_due(const dev_stream_t *stream)
{
    return stream->resume_due || stream->unsent || stream->ack_due;
}

/* Sends the most urgent thing that is due. Each carries the acknowledgement. */
static dev_send_result_t transmit_one(dev_stream_t *stream, void *socket, const dev_address_t *to)
{
    dev_send_result_t result;
    if (stream->unsent && !stream->resume_due) {
        stream->unsent->envelope.ack = stream->consumed;
        result = dev_message_send(socket, to, stream->unsent);
        if (result == DEV_SENT)
            stream->unsent = STAILQ_NEXT(stream->unsent, link);
    } else {
        dev_envelope_t envelope = {stream->resume_due ? DEV_MSG_RESUME : DEV_MSG_ACK, stream->token,
                                   0, stream->consumed};
        result = dev_envelope_send(socket, to, &envelope, NULL);
    }
    if (result == DEV_SENT) {
        stream->resume_due = stream->ack_due = false;
        stream->owed_cost = 0;
    }
    return result;
}

dev_send_result_t dev_stream_transmit(dev_stream_t *stream, void *socket, const dev_address_t *to)
{
    dev_send_result_t result = DEV_SENT;
    while (result == DEV_SENT && dev_stream_has_due(stream))
        result = transmit_one(stream, socket, to);
    return result;
}

static void take_ack(dev_stream_t *stream, uint64_t ack)
{
    dev_message_t *oldest;
    while ((oldest = STAILQ_FIRST(&stream->unacked)) && oldest->envelope.sequence <= ack) {
        if (stream->unsent == oldest)
            stream->unsent = STAILQ_NEXT(oldest, link);
        stream->unacked_cost -= drop_first(&stream->unacked);
    }
}

static void rewind_stream(dev_stream_t *stream)
{
    stream->unsent = STAILQ_FIRST(&stream->unacked);
    stream->ack_due = true; /* the last one may have been lost too */
}

static dev_status_t check_peer(const dev_stream_t *stream, const dev_message_t *message, bool next,
                               dev_error_t *err)
{
    if (message->envelope.ack > stream->pushed)
        return dev_fail(err, DEV_ERR_PROTOCOL,
                        "message %" PRIu64 " is acknowledged, but only %" PRIu64 " were sent",
                        message->envelope.ack, stream->pushed);
    if (next && stream->inbox_cost + cost_of(message) > DEV_WINDOW)
        return dev_fail(err, DEV_ERR_PROTOCOL,
                        "message %" PRIu64 " overruns the window of %zu bytes: wait for an "
                        "acknowledgement, then send it again",
                        message->envelope.sequence, DEV_WINDOW);
    return DEV_OK;
}

dev_status_t dev_stream_receive(dev_stream_t *stream, dev_message_t *message, dev_error_t *err)
{
    const dev_envelope_t *envelope = &message->envelope;
    bool data = envelope->kind == DEV_MSG_DATA;
    bool next = data && envelope->sequence == stream->received + 1;
    if (check_peer(stream, message, next, err) != DEV_OK) {
        dev_message_destroy(&message);
        return err->status;
    }
    take_ack(stream, envelope->ack);
    if (next && !stream->full) {
        STAILQ_INSERT_TAIL(&stream->inbox, message, link);
        stream->inbox_cost += cost_of(message);
        stream->received++;
        stream->gap_reported = false;
        return DEV_OK;
    }
    if (envelope->kind == DEV_MSG_RESUME) {
        rewind_stream(stream);
        stream->gap_reported = false;
    } else if (data && envelope->sequence > stream->received && stream->full) {
        stream->declined = true;
    } else if (data && envelope->sequence > stream->received && !stream->gap_reported) {
        stream->resume_due = stream->gap_reported = true;
    }
    dev_message_destroy(&message);
    return DEV_OK;
}

void dev_stream_set_full(dev_stream_t *stream, bool full)
{
    stream->full = full;
    if (!full && stream->declined) {
        stream->declined = false;
        stream->resume_due = stream->gap_reported = true;
    }
}

dev_message_t *dev_stream_peek(dev_stream_t *stream)
{
    return STAILQ_FIRST(&stream->inbox);
}

void dev_stream_consume(dev_stream_t *stream)
{
    size_t cost = drop_first(&stream->inbox);
    stream->consumed++;
    stream->inbox_cost -= cost;
    stream->owed_cost += cost;
    stream->ack_due |= stream->owed_cost >= DEV_ACK_BYTES;
}

void dev_stream_acknowledge(dev_stream_t *stream)
{
    stream->ack_due = true;
}

void dev_stream_resume(dev_stream_t *stream)
{
    rewind_stream(stream);
    stream->resume_due = true;
}
