/* libzmq's authentication protocol, ZAP (RFC 27): a question for each handshake, and its answer. */
#ifndef DEV_SERVER_FRONT_ADMISSION_ZAP_H
#define DEV_SERVER_FRONT_ADMISSION_ZAP_H

#include "proto/transport/key.h"
#include "proto/transport/socket.h"

#define ZAP_FRAME_BYTES 128 /* a longer frame is cut */

/* Where an answer goes. libzmq asks from one socket for each handshake, and drops an answer if that
 * has ended. */
typedef struct {
    char address[16], request_id[16];
    size_t address_size, request_id_size;
} zap_asker_t;

typedef struct {
    zap_asker_t asker;
    char domain[ZAP_FRAME_BYTES], address[ZAP_FRAME_BYTES];
    dev_key_t key; /* the client's, or "" if the mechanism is not CURVE */
} zap_question_t;

/* Makes the socket that the router's questions come to. The caller closes it even after a failure.
 */
dev_status_t zap_open(dev_socket_t *router, void **out_handler, dev_error_t *err);

/* Never waits. */
bool zap_receive(void *handler, zap_question_t *out_question);

/* Every message of the connection then carries the identity. An empty one refuses. */
void zap_answer(void *handler, const zap_asker_t *asker, const char *identity);

#endif
