#include "client/lib/dial.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "proto/clock.h"

/* A refusal is retried briefly, so that `devd & app` works. */
#define STARTUP_GRACE_NS DEV_S
#define RETRY_MS         20

/* Returns 0 or an errno. */
static int await_connection(int fd, int64_t deadline_ns)
{
    struct pollfd item = {.fd = fd, .events = POLLOUT};
    int ready;
    do
        ready = poll(&item, 1, dev_ms_until(deadline_ns));
    while (ready < 0 && errno == EINTR);
    int result = ETIMEDOUT;
    socklen_t size = sizeof result;
    if (ready > 0)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &result, &size);
    return result;
}

static int knock(const dev_sockaddr_t *address, int64_t deadline_ns)
{
    int fd = socket(address->as.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return errno;
    int result = connect(fd, &address->as.any, address->size) == 0 ? 0 : errno;
    if (result == EINPROGRESS || result == EINTR)
        result = await_connection(fd, deadline_ns);
    close(fd);
    return result == EAGAIN ? 0 : result; /* an ipc listener whose backlog is full */
}

dev_status_t dev_dial(const dev_endpoint_t *endpoint, int64_t deadline_ns,
                      dev_sockaddr_t *out_address, dev_error_t *err)
{
    dev_endpoint_text_t name = dev_endpoint_text(endpoint);
    dev_sockaddr_t addresses[DEV_MAX_ADDRESSES];
    size_t count;
    if (dev_endpoint_resolve(endpoint, addresses, &count, err) != DEV_OK)
        return dev_error_prefix(err, "cannot reach %s: ", name.text);

    int64_t give_up_ns = DEV_MIN(dev_now_ns() + STARTUP_GRACE_NS, deadline_ns);
    for (;;) {
        int result = 0, refusal = 0;
        for (size_t i = 0; i < count; i++) {
            /* A silent address leaves the others their share of the time. */
            int64_t now = dev_now_ns();
            result = knock(&addresses[i], now + (deadline_ns - now) / (int64_t)(count - i));
            if (result == 0) {
                *out_address = addresses[i];
                return DEV_OK;
            }
            refusal = result == ECONNREFUSED || result == ENOENT ? result : refusal;
        }
        if (!refusal)
            return dev_fail(err, DEV_ERR_UNREACHABLE, "cannot reach %s: %s", name.text,
                            strerror(result));
        if (dev_now_ns() + RETRY_MS * DEV_MS >= give_up_ns)
            return dev_fail(err, DEV_ERR_UNREACHABLE,
                            "nothing is listening at %s (%s): start devd there", name.text,
                            strerror(refusal));
        poll(NULL, 0, RETRY_MS);
    }
}
