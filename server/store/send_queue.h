/* A socket that an epoll watches, for a sender that may neither wait nor lose a message. */
#ifndef DEV_SERVER_STORE_SEND_QUEUE_H
#define DEV_SERVER_STORE_SEND_QUEUE_H

#include <sys/queue.h>

#include "proto/base/fd_socket.h"

typedef struct {
    int socket, poller;
    void *owner;
    STAILQ_HEAD(, unsent_message) unsent;
} send_queue_t;

/* The socket's events then come with `owner`. False, with errno, if it cannot be watched. */
bool send_queue_open(send_queue_t *queue, int socket, int poller, void *owner);

/* Closes the socket too. */
void send_queue_close(send_queue_t *queue);

/* If there is no memory to keep the message in, the socket is shut down, and the worker is then
 * replaced. */
void send_queue_send(send_queue_t *queue, const void *data, size_t size);

/* Call it on any event of the socket. */
void send_queue_flush(send_queue_t *queue);

#endif
