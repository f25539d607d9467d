#include "server/front/notify.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/transport/endpoint.h"
#include "server/log.h"

static dev_sockaddr_t manager;

void notify_open(void)
{
    const char *path = getenv("NOTIFY_SOCKET");
    if (!path || !*path)
        return;
    char text[sizeof(dev_endpoint_text_t)];
    snprintf(text, sizeof text, "ipc://%s", path);
    dev_endpoint_t endpoint;
    dev_sockaddr_t addresses[DEV_MAX_ADDRESSES];
    size_t count;
    dev_error_t err;
    if (dev_endpoint_parse(text, &endpoint, &err) == DEV_OK &&
        dev_endpoint_resolve(&endpoint, addresses, &count, &err) == DEV_OK)
        manager = addresses[0];
    else
        log_line(LOG_WARNING, "cannot use $NOTIFY_SOCKET: %s", err.message);
    unsetenv("NOTIFY_SOCKET");
}

static void tell(const char *text)
{
    if (!manager.size)
        return;
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct timeval patience = {1, 0};
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) != 0 ||
        sendto(fd, text, strlen(text), MSG_NOSIGNAL, &manager.as.any, manager.size) < 0)
        log_line(LOG_WARNING, "cannot reach $NOTIFY_SOCKET: %s", strerror(errno));
    if (fd >= 0)
        close(fd);
}

void notify_ready(void)
{
    tell("READY=1");
}

void notify_reloading(void)
{
    char text[64];
    snprintf(text, sizeof text, "RELOADING=1\nMONOTONIC_USEC=%" PRId64, dev_now_ns() / DEV_US);
    tell(text);
}

void notify_stopping(void)
{
    tell("STOPPING=1");
}
