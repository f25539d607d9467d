/* Messages, with descriptors, over a Unix socket of type SOCK_SEQPACKET. */
#ifndef DEV_PROTO_BASE_FD_SOCKET_H
#define DEV_PROTO_BASE_FD_SOCKET_H

#include <sys/socket.h>

#include "proto/base/error.h"

#define DEV_MAX_MESSAGE_FDS 8

/* A send or a receive returns the message's size, which is never 0, or one of these. */
#define DEV_FD_CLOSED      0    /* the peer has gone, or errno says what else failed */
#define DEV_FD_WOULD_BLOCK (-1) /* only if `flags` is MSG_DONTWAIT, and not 0 */

dev_status_t dev_fd_socket_pair(int out_sockets[2], dev_error_t *err);

/* The sender keeps its descriptors. */
ssize_t dev_fd_send(int socket, const void *data, size_t size, const int *fds, size_t fd_count,
                    int flags);

/* Gives `fd_count` descriptors, with -1 for each that did not come. Any more are closed. */
ssize_t dev_fd_receive(int socket, void *out_data, size_t capacity, int *out_fds, size_t fd_count,
                       int flags);

#endif
