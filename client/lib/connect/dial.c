#include "client/lib/connect/dial.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

/* ZMTP 3: a signature and the version, after which the listener names its mechanism. */
#define SIGNATURE    "\xff\0\0\0\0\0\0\0\1\x7f\3"
#define MECHANISM_AT 12

/* Returns 0, ETIMEDOUT or EINTR. */
static int await(dev_link_t *link, int fd, short events)
{
    struct pollfd item = {.fd = fd, .events = events};
    for (int ms = 0; poll(&item, 1, ms) <= 0;) {
        dev_error_t err;
        if (dev_link_wait_limit(link, &ms, &err) != DEV_OK)
            return err.status == DEV_ERR_INTERRUPTED ? EINTR : ETIMEDOUT;
    }
    return 0;
}

/* Returns 0 or an errno. The caller closes *out_fd if it is not negative. */
static int connect_to(dev_link_t *link, const dev_sockaddr_t *address, int *out_fd)
{
    int fd = socket(address->as.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    *out_fd = fd;
    if (fd < 0)
        return errno;
    int result = connect(fd, &address->as.any, address->size) == 0 ? 0 : errno;
    socklen_t size = sizeof result;
    if ((result == EINPROGRESS || result == EINTR) && (result = await(link, fd, POLLOUT)) == 0)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &result, &size);
    return result;
}

dev_status_t dev_dial(dev_link_t *link, const dev_sockaddr_t *address, bool *out_refused,
                      dev_error_t *err)
{
    const char *name = link->endpoint.text;
    int fd, result = connect_to(link, address, &fd);
    if (fd >= 0)
        close(fd);
    *out_refused = result == ECONNREFUSED || result == ENOENT;
    /* The second is an ipc listener whose backlog is full, the third one that hung up at once. */
    if (result == 0 || result == EAGAIN || result == ECONNRESET)
        return DEV_OK;
    if (result == EINTR)
        return dev_fail(err, DEV_ERR_INTERRUPTED, "interrupted while connecting to %s", name);
    if (*out_refused)
        return dev_fail(err, DEV_ERR_UNREACHABLE,
                        "nothing is listening at %s (%s): start devd there", name,
                        strerror(result));
    return dev_fail(err, DEV_ERR_UNREACHABLE, "cannot reach %s: %s", name, strerror(result));
}

static bool exchange(dev_link_t *link, int fd, char *out_greeting, size_t size)
{
    if (send(fd, SIGNATURE, sizeof SIGNATURE - 1, MSG_NOSIGNAL) < 0)
        return false;
    for (size_t filled = 0; filled < size;) {
        ssize_t got = await(link, fd, POLLIN) ? 0 : read(fd, out_greeting + filled, size - filled);
        if (got <= 0)
            return false;
        filled += (size_t)got;
    }
    return out_greeting[0] == SIGNATURE[0];
}

dev_greeting_t dev_dial_for_greeting(dev_link_t *link, const dev_sockaddr_t *address)
{
    char greeting[MECHANISM_AT + sizeof "CURVE"];
    int fd;
    bool heard =
        connect_to(link, address, &fd) == 0 && exchange(link, fd, greeting, sizeof greeting);
    if (fd >= 0)
        close(fd);
    if (heard && memcmp(greeting + MECHANISM_AT, "CURVE", sizeof "CURVE") == 0)
        return DEV_GREETING_CURVE;
    if (heard && memcmp(greeting + MECHANISM_AT, "NULL", sizeof "NULL") == 0)
        return DEV_GREETING_PLAIN;
    return DEV_GREETING_NONE;
}
