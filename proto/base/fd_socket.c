#include "proto/base/fd_socket.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    _Alignas(struct cmsghdr) char bytes[CMSG_SPACE(DEV_MAX_MESSAGE_FDS * sizeof(int))];
} rights_t;

dev_status_t dev_fd_socket_pair(int out_sockets[2], dev_error_t *err)
{
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, out_sockets) != 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot make a socket pair: %s", strerror(errno));
    return DEV_OK;
}

static struct msghdr header_of(struct iovec *part, rights_t *rights, size_t fd_count)
{
    return (struct msghdr){.msg_iov = part,
                           .msg_iovlen = 1,
                           .msg_control = rights->bytes,
                           .msg_controllen = fd_count ? CMSG_LEN(fd_count * sizeof(int)) : 0};
}

static ssize_t result_of(ssize_t size)
{
    return size >= 0 ? size : errno == EAGAIN ? DEV_FD_WOULD_BLOCK : DEV_FD_CLOSED;
}

ssize_t dev_fd_send(int socket, const void *data, size_t size, const int *fds, size_t fd_count,
                    int flags)
{
    rights_t rights = {{0}};
    struct iovec part = {(void *)data, size};
    struct msghdr header = header_of(&part, &rights, fd_count);
    struct cmsghdr *first = CMSG_FIRSTHDR(&header);
    if (first && fds) {
        first->cmsg_level = SOL_SOCKET;
        first->cmsg_type = SCM_RIGHTS;
        first->cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        memcpy(CMSG_DATA(first), fds, fd_count * sizeof(int));
    }
    return result_of(TEMP_FAILURE_RETRY(sendmsg(socket, &header, flags | MSG_NOSIGNAL)));
}

ssize_t dev_fd_receive(int socket, void *out_data, size_t capacity, int *out_fds, size_t fd_count,
                       int flags)
{
    rights_t rights;
    struct iovec part = {out_data, capacity};
    struct msghdr header = header_of(&part, &rights, fd_count);
    ssize_t size;
    /* A peer that closes with unread messages causes one ECONNRESET, ahead of those that it sent.
     */
    do
        size = recvmsg(socket, &header, flags | MSG_CMSG_CLOEXEC);
    while (size < 0 && (errno == EINTR || errno == ECONNRESET));
    for (size_t i = 0; i < fd_count; i++)
        out_fds[i] = -1;
    const struct cmsghdr *first = size >= 0 && fd_count ? CMSG_FIRSTHDR(&header) : NULL;
    if (first && first->cmsg_type == SCM_RIGHTS)
        memcpy(out_fds, CMSG_DATA(first), first->cmsg_len - CMSG_LEN(0));
    return result_of(size);
}
