#include "proto/transport/message.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_ENVELOPE 256 /* room for fields that later versions add */

static const dev_token_t no_token;

bool dev_token_equal(const dev_token_t *a, const dev_token_t *b)
{
    unsigned difference = 0;
    for (size_t i = 0; i < DEV_TOKEN_BYTES; i++)
        difference |= a->bytes[i] ^ b->bytes[i];
    return difference == 0;
}

bool dev_address_equal(const dev_address_t *a, const dev_address_t *b)
{
    return a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

static bool fill_frame(zmq_msg_t *frame, const void *bytes, size_t size)
{
    if (size == 0)
        return true;
    if (zmq_msg_init_size(frame, size) != 0) {
        zmq_msg_init(frame);
        return false;
    }
    if (bytes)
        memcpy(zmq_msg_data(frame), bytes, size);
    return true;
}

dev_message_t *dev_message_create(const void *body, size_t body_size, const void *bulk,
                                  size_t bulk_size)
{
    dev_message_t *message = malloc(sizeof *message);
    if (!message)
        return NULL;
    message->envelope = (dev_envelope_t){.kind = 0};
    zmq_msg_init(&message->body);
    zmq_msg_init(&message->bulk);
    if (!fill_frame(&message->body, body, body_size) ||
        !fill_frame(&message->bulk, bulk, bulk_size))
        dev_message_destroy(&message);
    return message;
}

void dev_message_destroy(dev_message_t **message)
{
    if (!*message)
        return;
    zmq_msg_close(&(*message)->body);
    zmq_msg_close(&(*message)->bulk);
    free(*message);
    *message = NULL;
}

/* ---- Sending ---- */

static int send_bytes(void *socket, const void *bytes, size_t size, bool more)
{
    return (int)TEMP_FAILURE_RETRY(
        zmq_send(socket, bytes, size, ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0)));
}

/* Shares the frame's bytes with libzmq, and copies none. */
static void send_frame(void *socket, zmq_msg_t *frame, bool more)
{
    zmq_msg_t shared;
    zmq_msg_init(&shared);
    zmq_msg_copy(&shared, frame);
    TEMP_FAILURE_RETRY(zmq_msg_send(&shared, socket, ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0)));
    zmq_msg_close(&shared);
}

/* libzmq accepts or refuses a message at its first frame. A later frame fails only when the
 * connection has just gone, and the rest must still follow, for libzmq to discard them. */
static dev_send_result_t send_envelope(void *socket, const dev_address_t *to,
                                       const dev_envelope_t *envelope, bool more)
{
    if (to && send_bytes(socket, to->bytes, to->size, true) < 0)
        return errno == EHOSTUNREACH ? DEV_SEND_GONE : DEV_SEND_LATER;

    char packed[MAX_ENVELOPE];
    dev_writer_t writer;
    dev_writer_init(&writer, packed, sizeof packed);
    size_t token_size = dev_token_equal(&envelope->token, &no_token) ? 0 : DEV_TOKEN_BYTES;
    msgpack_pack_array(&writer.packer, 4);
    msgpack_pack_uint64(&writer.packer, envelope->kind);
    msgpack_pack_bin(&writer.packer, token_size);
    msgpack_pack_bin_body(&writer.packer, envelope->token.bytes, token_size);
    msgpack_pack_uint64(&writer.packer, envelope->sequence);
    msgpack_pack_uint64(&writer.packer, envelope->ack);
    return send_bytes(socket, packed, writer.size, more) < 0 && !to ? DEV_SEND_LATER : DEV_SENT;
}

dev_send_result_t dev_message_send(void *socket, const dev_address_t *to, dev_message_t *message)
{
    bool bulk = zmq_msg_size(&message->bulk) > 0;
    dev_send_result_t result = send_envelope(socket, to, &message->envelope, true);
    if (result == DEV_SENT)
        send_frame(socket, &message->body, bulk);
    if (result == DEV_SENT && bulk)
        send_frame(socket, &message->bulk, false);
    return result;
}

dev_send_result_t dev_envelope_send(void *socket, const dev_address_t *to,
                                    const dev_envelope_t *envelope, const dev_writer_t *body)
{
    dev_send_result_t result = send_envelope(socket, to, envelope, body != NULL);
    if (result == DEV_SENT && body)
        send_bytes(socket, body->data, body->size, false);
    return result;
}

/* ---- Receiving ---- */

/* Replaces `frame` with the one after `previous`, if there is one. Frames of one message arrive
 * together, so this never waits. */
static bool receive_next(void *socket, const zmq_msg_t *previous, zmq_msg_t *frame)
{
    if (!zmq_msg_more(previous))
        return false;
    return TEMP_FAILURE_RETRY(zmq_msg_recv(frame, socket, ZMQ_DONTWAIT)) >= 0;
}

static dev_status_t unpack_envelope(zmq_msg_t *frame, dev_reader_t *reader,
                                    dev_envelope_t *out_envelope, dev_error_t *err)
{
    if (zmq_msg_size(frame) > MAX_ENVELOPE)
        return dev_fail(err, DEV_ERR_PROTOCOL, "the envelope has %zu bytes; the limit is %d",
                        zmq_msg_size(frame), MAX_ENVELOPE);
    msgpack_object array;
    DEV_TRY(dev_reader_only(reader, zmq_msg_data(frame), zmq_msg_size(frame), MSGPACK_OBJECT_ARRAY,
                            "the envelope", &array, err));
    const msgpack_object *fields = array.via.array.ptr;
    if (array.via.array.size < 4 || !dev_object_unsigned(&fields[0], &out_envelope->kind) ||
        fields[1].type != MSGPACK_OBJECT_BIN ||
        (fields[1].via.bin.size != 0 && fields[1].via.bin.size != DEV_TOKEN_BYTES) ||
        !dev_object_unsigned(&fields[2], &out_envelope->sequence) ||
        !dev_object_unsigned(&fields[3], &out_envelope->ack))
        return dev_fail(err, DEV_ERR_PROTOCOL,
                        "the envelope must be [kind, token, sequence, acknowledgement], with a bin "
                        "token of 0 or %d bytes",
                        DEV_TOKEN_BYTES);
    if (fields[1].via.bin.size)
        memcpy(out_envelope->token.bytes, fields[1].via.bin.ptr, DEV_TOKEN_BYTES);
    return DEV_OK;
}

/* Takes every frame after `envelope`, and returns how many the message has. Adds their sizes to
 * *bytes. */
static size_t receive_rest(void *socket, const zmq_msg_t *envelope, dev_message_t *message,
                           size_t *bytes)
{
    zmq_msg_t spare;
    zmq_msg_init(&spare);
    size_t count = 1;
    for (const zmq_msg_t *previous = envelope;; count++) {
        zmq_msg_t *frame = !message || count > 2 ? &spare
                           : count == 1          ? &message->body
                                                 : &message->bulk;
        if (!receive_next(socket, previous, frame))
            break;
        *bytes += zmq_msg_size(frame);
        previous = frame;
    }
    zmq_msg_close(&spare);
    return count;
}

static dev_status_t check_frames(const dev_message_t *message, size_t count, dev_error_t *err)
{
    size_t body = zmq_msg_size(&message->body), bulk = zmq_msg_size(&message->bulk);
    if (count > 3)
        return dev_fail(err, DEV_ERR_PROTOCOL, "the message has %zu frames; the limit is 3", count);
    if (body > DEV_MAX_BODY || bulk > DEV_MAX_BULK)
        return dev_fail(err, DEV_ERR_PROTOCOL,
                        "the body and the bulk have %zu and %zu bytes; the limits are %zu and %zu",
                        body, bulk, DEV_MAX_BODY, DEV_MAX_BULK);
    return DEV_OK;
}

dev_status_t dev_message_receive(void *socket, int flags, dev_reader_t *reader,
                                 dev_sender_t *out_sender, dev_message_t **out_message,
                                 dev_error_t *err)
{
    *out_message = NULL;
    zmq_msg_t first;
    zmq_msg_init(&first);
    if (zmq_msg_recv(&first, socket, flags) < 0)
        return DEV_OK;
    if (out_sender) {
        out_sender->address.size = (uint8_t)DEV_MIN(zmq_msg_size(&first), UINT8_MAX);
        memcpy(out_sender->address.bytes, zmq_msg_data(&first), out_sender->address.size);
        receive_next(socket, &first, &first);
        out_sender->descriptor = zmq_msg_get(&first, ZMQ_SRCFD);
        const char *identity = zmq_msg_gets(&first, "User-Id");
        size_t size = identity ? strnlen(identity, sizeof out_sender->identity.text - 1) : 0;
        memcpy(out_sender->identity.text, size ? identity : "", size);
        out_sender->identity.text[size] = '\0';
    }

    dev_message_t *message = dev_message_create(NULL, 0, NULL, 0);
    size_t bytes = zmq_msg_size(&first), count = receive_rest(socket, &first, message, &bytes);
    if (out_sender) {
        out_sender->frames = count;
        out_sender->bytes = bytes;
    }
    dev_status_t status = message ? check_frames(message, count, err) : dev_out_of_memory(err);
    if (status == DEV_OK)
        status = unpack_envelope(&first, reader, &message->envelope, err);
    zmq_msg_close(&first);
    if (status != DEV_OK)
        dev_message_destroy(&message);
    *out_message = message;
    return status;
}

dev_status_t dev_message_map(dev_message_t *message, dev_reader_t *reader, msgpack_object *out_map,
                             dev_error_t *err)
{
    return dev_reader_only(reader, zmq_msg_data(&message->body), zmq_msg_size(&message->body),
                           MSGPACK_OBJECT_MAP, "the body", out_map, err);
}

void dev_error_send(void *socket, const dev_address_t *to, const dev_envelope_t *about,
                    const dev_error_t *error)
{
    dev_error_t clean = *error; /* a message that was cut to fit may end in half a character */
    dev_text_sanitize(clean.message);
    char packed[64 + sizeof clean];
    dev_writer_t body;
    dev_writer_init(&body, packed, sizeof packed);
    msgpack_pack_map(&body.packer, 2);
    dev_writer_key_integer(&body, "status", clean.status);
    dev_writer_key_string(&body, "message", clean.message);
    dev_envelope_t envelope = {DEV_MSG_ERROR, about->token, about->sequence, 0};
    dev_envelope_send(socket, to, &envelope, &body);
}

dev_status_t dev_error_unpack(dev_message_t *message, dev_reader_t *reader, dev_error_t *out_error)
{
    msgpack_object map;
    DEV_TRY(dev_message_map(message, reader, &map, out_error));
    uint64_t status = dev_map_unsigned(&map, "status");
    out_error->status = status && status <= UINT16_MAX ? (dev_status_t)status : DEV_ERR_PROTOCOL;
    dev_map_string(&map, "message", out_error->message, sizeof out_error->message);
    return out_error->status;
}
