/* The control socket of a session on the daemon's own host: a connection to a packet socket that
 * lies beside the ipc one. The client asks there for its channel, and then each end learns from it
 * that the other has gone. It carries at most three packets:
 *
 * - claim, to the daemon: the channel's layout, and the first half of the session's token
 * - grant, to the client: the second half, which shows who answers, and the channel's descriptors
 * - reason, to the client: why the session ends, as a status and its message
 *
 * A claim of zeros only asks whether one would be granted. A refusal is the connection's end. */
#ifndef DEV_PROTO_TRANSPORT_SHM_HANDSHAKE_H
#define DEV_PROTO_TRANSPORT_SHM_HANDSHAKE_H

#include "proto/transport/channel.h"
#include "proto/transport/endpoint.h"
#include "proto/transport/message.h"

#define DEV_SHM_SOCKET_SUFFIX ".shm"
#define DEV_SHM_SOCKET_TYPE   (SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC)
#define DEV_HALF_TOKEN        (DEV_TOKEN_BYTES / 2)

typedef struct {
    uint8_t layout;
    uint8_t first_half[DEV_HALF_TOKEN];
} dev_claim_t;

/* The address beside that endpoint. False if it is not ipc, or the name would be too long. */
bool dev_shm_address(const dev_endpoint_t *endpoint, dev_sockaddr_t *out_address);

/* None of these blocks. `fds` is NULL for the answer to a claim of zeros. */
bool dev_shm_grant(int control_fd, const dev_token_t *token, const int fds[DEV_CHANNEL_FDS]);
void dev_shm_send_reason(int control_fd, const dev_error_t *why);

/* Whether a grant has come from one who knows the token. With `out_fds` it must bring them. */
bool dev_shm_take_grant(int control_fd, const dev_token_t *token, int out_fds[DEV_CHANNEL_FDS]);

/* DEV_OK while the control socket is open. Then the daemon's reason, or else `DEV_ERR_SESSION_LOST`
 * with an empty message. */
dev_status_t dev_shm_check(int control_fd, dev_error_t *out_why);

#endif
