#include "server/front/notify.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
    dev_error_t err;
    if (dev_endpoint_parse(text, &endpoint, &err) != DEV_OK ||
        dev_endpoint_address(&endpoint, &manager, &err) != DEV_OK)
        log_line(LOG_WARNING, "cannot use $NOTIFY_SOCKET: %s", err.message);
    unsetenv("NOTIFY_SOCKET");
}

void notify_send(const char *text)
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
