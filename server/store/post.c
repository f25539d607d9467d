#include "server/store/post.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

typedef struct {
    _Alignas(struct cmsghdr) char bytes[CMSG_SPACE(POST_MAX_FDS * sizeof(int))];
} rights_t;

dev_status_t post_pair(int out_sockets[2], dev_error_t *err)
{
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, out_sockets) != 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot make a socket pair: %s", strerror(errno));
    return DEV_OK;
}

static post_result_t result_of(ssize_t size)
{
    return size > 0 ? POST_DONE : size < 0 && errno == EAGAIN ? POST_LATER : POST_GONE;
}

post_result_t post_send(int socket, const void *data, size_t size, const int *fds, size_t fd_count,
                        bool wait)
{
    rights_t rights = {{0}};
    struct iovec part = {(void *)data, size};
    struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
    if (fd_count) {
        header.msg_control = rights.bytes;
        header.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
        struct cmsghdr *first = CMSG_FIRSTHDR(&header);
        first->cmsg_level = SOL_SOCKET;
        first->cmsg_type = SCM_RIGHTS;
        first->cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        memcpy(CMSG_DATA(first), fds, fd_count * sizeof(int));
    }
    ssize_t sent;
    do
        sent = sendmsg(socket, &header, MSG_NOSIGNAL | (wait ? 0 : MSG_DONTWAIT));
    while (sent < 0 && errno == EINTR);
    return result_of(sent);
}

post_result_t post_receive(int socket, void *out_data, size_t capacity, int *out_fds,
                           size_t fd_count, bool wait)
{
    rights_t rights;
    struct iovec part = {out_data, capacity};
    struct msghdr header = {.msg_iov = &part,
                            .msg_iovlen = 1,
                            .msg_control = rights.bytes,
                            .msg_controllen = fd_count ? CMSG_LEN(fd_count * sizeof(int)) : 0};
    ssize_t size;
    do
        size = recvmsg(socket, &header, MSG_CMSG_CLOEXEC | (wait ? 0 : MSG_DONTWAIT));
    while (size < 0 && errno == EINTR);
    for (size_t i = 0; i < fd_count; i++)
        out_fds[i] = -1;
    const struct cmsghdr *first = size > 0 && fd_count ? CMSG_FIRSTHDR(&header) : NULL;
    if (first)
        memcpy(out_fds, CMSG_DATA(first), first->cmsg_len - CMSG_LEN(0));
    return result_of(size);
}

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
        if (post_send(box->socket, data, size, NULL, 0, false) != POST_LATER)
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
        if (post_send(box->socket, letter->bytes, letter->size, NULL, 0, false) == POST_LATER)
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
