#include "server/store/post.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

typedef struct letter {
    STAILQ_ENTRY(letter) link;
    size_t size;
    char bytes[];
} letter_t;

static int watch(postbox_t *box, int how, uint32_t events)
{
    return epoll_ctl(box->poller, how, box->socket, &(struct epoll_event){events, {box->owner}});
}

dev_status_t postbox_open(postbox_t *box, int socket, int poller, void *owner, dev_error_t *err)
{
    *box = (postbox_t){.socket = socket, .poller = poller, .owner = owner};
    STAILQ_INIT(&box->unsent);
    if (watch(box, EPOLL_CTL_ADD, EPOLLIN) == 0)
        return DEV_OK;
    dev_error_set(err, DEV_ERR_SYSTEM, "cannot watch a descriptor: %s", strerror(errno));
    close(socket);
    return DEV_ERR_SYSTEM;
}

static void drop_letter(postbox_t *box)
{
    letter_t *letter = STAILQ_FIRST(&box->unsent);
    STAILQ_REMOVE_HEAD(&box->unsent, link);
    free(letter);
}

void postbox_close(postbox_t *box)
{
    while (!STAILQ_EMPTY(&box->unsent))
        drop_letter(box);
    watch(box, EPOLL_CTL_DEL, 0);
    close(box->socket);
}

void postbox_send(postbox_t *box, const void *data, size_t size)
{
    if (STAILQ_EMPTY(&box->unsent)) {
        if (dev_fd_send(box->socket, data, size, NULL, 0, MSG_DONTWAIT) != DEV_FD_WOULD_BLOCK)
            return;
        watch(box, EPOLL_CTL_MOD, EPOLLIN | EPOLLOUT);
    }
    letter_t *letter = malloc(sizeof *letter + size);
    if (!letter) {
        shutdown(box->socket, SHUT_RDWR);
        return;
    }
    letter->size = size;
    memcpy(letter->bytes, data, size);
    STAILQ_INSERT_TAIL(&box->unsent, letter, link);
}

void postbox_flush(postbox_t *box)
{
    if (STAILQ_EMPTY(&box->unsent))
        return;
    for (const letter_t *letter; (letter = STAILQ_FIRST(&box->unsent)); drop_letter(box))
        if (dev_fd_send(box->socket, letter->bytes, letter->size, NULL, 0, MSG_DONTWAIT) ==
            DEV_FD_WOULD_BLOCK)
            return;
    watch(box, EPOLL_CTL_MOD, EPOLLIN);
}

dev_status_t thread_start(pthread_t *out_thread, const char *name, void *(*run)(void *),
                          void *argument, dev_error_t *err)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(out_thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot start a thread: %s", strerror(error));
    pthread_setname_np(*out_thread, name);
    return DEV_OK;
}
