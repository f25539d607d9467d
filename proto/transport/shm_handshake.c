#include "proto/transport/shm_handshake.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/fd_socket.h"

bool dev_shm_address(const dev_endpoint_t *endpoint, dev_sockaddr_t *out_address)
{
    dev_endpoint_t beside = *endpoint;
    size_t length = strlen(beside.name);
    if (!beside.ipc || length + sizeof DEV_SHM_SOCKET_SUFFIX > sizeof out_address->as.ipc.sun_path)
        return false;
    memcpy(beside.name + length, DEV_SHM_SOCKET_SUFFIX, sizeof DEV_SHM_SOCKET_SUFFIX);
    dev_error_t ignored;
    return dev_endpoint_address(&beside, out_address, &ignored) == DEV_OK;
}

bool dev_shm_grant(int control_fd, const dev_token_t *token, const int fds[DEV_CHANNEL_FDS])
{
    return dev_fd_send(control_fd, token->bytes + DEV_HALF_TOKEN, DEV_HALF_TOKEN, fds,
                       fds ? DEV_CHANNEL_FDS : 0, MSG_DONTWAIT) > 0;
}

bool dev_shm_take_grant(int control_fd, const dev_token_t *token, int out_fds[DEV_CHANNEL_FDS])
{
    dev_token_t shown = *token;
    size_t count = out_fds ? DEV_CHANNEL_FDS : 0;
    ssize_t size = dev_fd_receive(control_fd, shown.bytes + DEV_HALF_TOKEN, DEV_HALF_TOKEN, out_fds,
                                  count, MSG_DONTWAIT);
    if (size == DEV_HALF_TOKEN && dev_token_equal(&shown, token) &&
        (!count || out_fds[count - 1] >= 0))
        return true;
    for (size_t i = 0; i < count && out_fds[i] >= 0; i++)
        close(out_fds[i]);
    return false;
}

void dev_shm_send_reason(int control_fd, const dev_error_t *why)
{
    char packet[1 + sizeof why->message];
    int size = snprintf(packet, sizeof packet, "%c%s", why->status, why->message);
    send(control_fd, packet, (size_t)size, MSG_DONTWAIT | MSG_NOSIGNAL);
}

dev_status_t dev_shm_check(int control_fd, dev_error_t *out_why)
{
    char packet[1 + sizeof out_why->message];
    ssize_t size = recv(control_fd, packet, sizeof packet, MSG_DONTWAIT);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return DEV_OK;
    bool given = size > 1 && packet[0] != DEV_OK;
    out_why->status = given ? (dev_status_t)(uint8_t)packet[0] : DEV_ERR_SESSION_LOST;
    dev_text_copy(out_why->message, sizeof out_why->message, packet + 1,
                  given ? (size_t)size - 1 : 0);
    return out_why->status;
}
