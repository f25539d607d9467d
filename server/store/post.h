/* Structs and descriptors over a SOCK_SEQPACKET pair. */
#ifndef DEV_SERVER_STORE_POST_H
#define DEV_SERVER_STORE_POST_H

#include <pthread.h>
#include <sys/queue.h>

#include "proto/base/fd_socket.h"

/* A socket that an epoll watches, for a sender that may neither wait nor lose a message. */
typedef struct {
    int socket, poller;
    void *owner;
    STAILQ_HEAD(, letter) unsent;
} postbox_t;

/* Takes the socket over, on failure too. Its events come with `owner`. */
dev_status_t postbox_open(postbox_t *box, int socket, int poller, void *owner, dev_error_t *err);
void postbox_close(postbox_t *box);

/* If there is no memory to keep the message in, the socket is shut: its peer then starts afresh. */
void postbox_send(postbox_t *box, const void *data, size_t size);

/* For any event. */
void postbox_flush(postbox_t *box);

/* Starts a thread that takes no signal: a write past RLIMIT_FSIZE then only fails. */
dev_status_t thread_start(pthread_t *out_thread, const char *name, void *(*run)(void *),
                          void *argument, dev_error_t *err);

#endif
