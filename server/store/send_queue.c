#include "server/store/send_queue.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

typedef struct unsent_message {
    STAILQ_ENTRY(unsent_message) link;
    size_t size;
    char bytes[];
} message_t;

static int watch(send_queue_t *queue, int how, uint32_t events)
{
    return epoll_ctl(queue->poller, how, queue->socket,
                     &(struct epoll_event){events, {queue->owner}});
}

bool send_queue_open(send_queue_t *queue, int socket, int poller, void *owner)
{
    *queue = (send_queue_t){.socket = socket, .poller = poller, .owner = owner};
    STAILQ_INIT(&queue->unsent);
    return watch(queue, EPOLL_CTL_ADD, EPOLLIN) == 0;
}

static void drop_message(send_queue_t *queue)
{
    message_t *message = STAILQ_FIRST(&queue->unsent);
    STAILQ_REMOVE_HEAD(&queue->unsent, link);
    free(message);
}

void send_queue_close(send_queue_t *queue)
{
    while (!STAILQ_EMPTY(&queue->unsent))
        drop_message(queue);
    watch(queue, EPOLL_CTL_DEL, 0);
    close(queue->socket);
}

void send_queue_send(send_queue_t *queue, const void *data, size_t size)
{
    if (STAILQ_EMPTY(&queue->unsent)) {
        if (dev_fd_send(queue->socket, data, size, NULL, 0, MSG_DONTWAIT) != DEV_FD_WOULD_BLOCK)
            return;
        watch(queue, EPOLL_CTL_MOD, EPOLLIN | EPOLLOUT);
    }
    message_t *message = malloc(sizeof *message + size);
    if (!message) {
        shutdown(queue->socket, SHUT_RDWR);
        return;
    }
    message->size = size;
    memcpy(message->bytes, data, size);
    STAILQ_INSERT_TAIL(&queue->unsent, message, link);
}

void send_queue_flush(send_queue_t *queue)
{
    if (STAILQ_EMPTY(&queue->unsent))
        return;
    for (const message_t *message; (message = STAILQ_FIRST(&queue->unsent)); drop_message(queue))
        if (dev_fd_send(queue->socket, message->bytes, message->size, NULL, 0, MSG_DONTWAIT) ==
            DEV_FD_WOULD_BLOCK)
            return;
    watch(queue, EPOLL_CTL_MOD, EPOLLIN);
}
