/* A ZeroMQ message: an envelope, then a body and bulk bytes, either of which may be empty. */
#ifndef DEV_PROTO_TRANSPORT_MESSAGE_H
#define DEV_PROTO_TRANSPORT_MESSAGE_H

#include <sys/queue.h>
#include <zmq.h>

#include "proto/wire/codec.h"
#include "proto/wire/wire.h"

typedef enum {
    /* A request gets one ANSWER or ERROR, which repeats its sequence number. */
    DEV_MSG_HELLO = 1,
    DEV_MSG_PING = 2,
    DEV_MSG_INFO = 3,
    DEV_MSG_DIAGNOSE = 4,
    DEV_MSG_KERNELS = 5,
    DEV_MSG_ANSWER = 8,
    DEV_MSG_ERROR = 9,
    /* These belong to a session, and carry its token. */
    DEV_MSG_DATA = 10,
    DEV_MSG_ACK = 11,
    DEV_MSG_RESUME = 12,
    DEV_MSG_BYE = 13,
    /* More requests. */
    DEV_MSG_SESSIONS = 20,
    DEV_MSG_END_SESSION = 21,
    DEV_MSG_MODULES = 30,
    DEV_MSG_DROP_MODULE = 31,
    DEV_MSG_CANCEL = 40,
} dev_message_kind_t;

/* All zeros is "no session". */
typedef struct {
    uint8_t bytes[DEV_TOKEN_BYTES];
} dev_token_t;

typedef struct {
    uint64_t kind;
    dev_token_t token;
    uint64_t sequence;
    uint64_t ack;
} dev_envelope_t;

/* A ROUTER's name for a connection. It is an address, never an identity. */
typedef struct {
    uint8_t size;
    uint8_t bytes[UINT8_MAX];
} dev_address_t;

typedef struct dev_message {
    dev_envelope_t envelope;
    zmq_msg_t body, bulk;
    STAILQ_ENTRY(dev_message) link; /* for whoever holds it */
} dev_message_t;

typedef STAILQ_HEAD(dev_message_list, dev_message) dev_message_list_t;

/* Takes as long whichever bytes differ. */
bool dev_token_equal(const dev_token_t *a, const dev_token_t *b);

bool dev_address_equal(const dev_address_t *a, const dev_address_t *b);

/* Copies the body and the bulk; where one is NULL, the caller fills that frame. NULL if the host is
 * out of memory. */
dev_message_t *dev_message_create(const void *body, size_t body_size, const void *bulk,
                                  size_t bulk_size);
void dev_message_destroy(dev_message_t **message);

typedef enum {
    DEV_SENT,
    DEV_SEND_LATER, /* the peer's queue is full */
    DEV_SEND_GONE,  /* a ROUTER has no such peer */
} dev_send_result_t;

/* Never blocks. `to` is NULL on a DEALER. The caller keeps the message, and may send it again. */
dev_send_result_t dev_message_send(void *socket, const dev_address_t *to, dev_message_t *message);

/* The same for an envelope and a body that need not be kept. */
dev_send_result_t dev_envelope_send(void *socket, const dev_address_t *to,
                                    const dev_envelope_t *envelope, const dev_writer_t *body);

/* What a handshake proved, such as a public key or a Unix user. No peer sets it. */
typedef struct {
    char text[96];
} dev_identity_t;

/* Who sent a message to a ROUTER, and a hint for matching a monitor's events to it. */
typedef struct {
    dev_address_t address;
    int descriptor;
    size_t frames, bytes; /* of the message, all told */
    dev_identity_t identity;
    /* The front finds these from that. */
    bool by_ipc;
    char user[64];
    int64_t uid; /* -1 unless it is a Unix user */
} dev_sender_t;

/* Takes one whole message off the socket, with zmq_msg_recv()'s `flags`. Gives NULL if none came.
 * `out_sender` is NULL on a DEALER, and is set even if the message is refused as malformed. */
dev_status_t dev_message_receive(void *socket, int flags, dev_reader_t *reader,
                                 dev_sender_t *out_sender, dev_message_t **out_message,
                                 dev_error_t *err);

/* The body of a request, an answer or an error, valid while the message and the reader rest. */
dev_status_t dev_message_map(dev_message_t *message, dev_reader_t *reader, msgpack_object *out_map,
                             dev_error_t *err);

/* Sends an ERROR that repeats the token and the sequence number of `about`. */
void dev_error_send(void *socket, const dev_address_t *to, const dev_envelope_t *about,
                    const dev_error_t *error);

/* Returns the status of the error that it unpacked, or of the failure to. */
dev_status_t dev_error_unpack(dev_message_t *message, dev_reader_t *reader, dev_error_t *out_error);

#endif
