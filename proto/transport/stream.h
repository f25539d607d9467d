/* One end of a session's two numbered streams, the same in the client and in the front.
 *
 * A sent message is kept until it is acknowledged, and an acknowledgement is also the credit to
 * send more. So a new connection repeats nothing and skips nothing, and a slow peer costs bounded
 * memory. Nothing here blocks. */
#ifndef DEV_PROTO_TRANSPORT_STREAM_H
#define DEV_PROTO_TRANSPORT_STREAM_H

#include "proto/transport/message.h"

/* It points to itself, so it cannot be moved. */
typedef struct {
    dev_token_t token;

    dev_message_list_t unacked;      /* sent, and not acknowledged */
    size_t unacked_cost, inbox_cost; /* of those, and of the ones received and not consumed */

    /* The rest is private. */
    dev_message_t *unsent; /* the first of `unacked` that this connection has not carried */
    uint64_t pushed;

    dev_message_list_t inbox;
    size_t owed_cost; /* consumed, but not yet acknowledged */
    uint64_t received, consumed;

    bool ack_due, resume_due, gap_reported;
    bool full, declined;
} dev_stream_t;

void dev_stream_init(dev_stream_t *stream, const dev_token_t *token);
void dev_stream_destroy(dev_stream_t *stream);

/* Whether the window has room for a message of any size. */
bool dev_stream_has_credit(const dev_stream_t *stream);

/* Numbers the message and takes it over. */
void dev_stream_push(dev_stream_t *stream, dev_message_t *message);

/* Sends whatever is due. DEV_SENT if nothing is left. */
dev_send_result_t dev_stream_transmit(dev_stream_t *stream, void *socket, const dev_address_t *to);
bool dev_stream_has_due(const dev_stream_t *stream);

/* Takes over a DATA, ACK or RESUME message. One that repeats or skips a number is dropped. Fails,
 * and changes nothing, if the peer acknowledges what was never sent or overruns the window. */
dev_status_t dev_stream_receive(dev_stream_t *stream, dev_message_t *message, dev_error_t *err);

/* While `full`, a DATA message that arrives is dropped. Afterwards the peer is asked for it again.
 */
void dev_stream_set_full(dev_stream_t *stream, bool full);

/* The oldest message received, or NULL; and the end of its use, which earns the peer credit. */
dev_message_t *dev_stream_peek(dev_stream_t *stream);
void dev_stream_consume(dev_stream_t *stream);

/* Makes an acknowledgement due, which is also how a peer is probed. */
void dev_stream_acknowledge(dev_stream_t *stream);

/* After a new connection: all that is unacknowledged goes again, both ways. */
void dev_stream_resume(dev_stream_t *stream);

#endif
