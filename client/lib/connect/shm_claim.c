#include "client/lib/connect/shm_claim.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/transport/shm_handshake.h"

static bool find_address(const dev_link_t *link, dev_sockaddr_t *out_address)
{
    const char *refused = getenv("DEVD_NO_SHARED_MEMORY");
    dev_endpoint_t endpoint;
    dev_error_t ignored;
    return !(refused && *refused && strcmp(refused, "0") != 0) &&
           dev_endpoint_parse(link->endpoint.text, &endpoint, &ignored) == DEV_OK &&
           dev_shm_address(&endpoint, out_address);
}

/* On success the caller closes `shared`. */
static bool connect_control(dev_shared_t *shared, const dev_link_t *link)
{
    dev_sockaddr_t address;
    if (!find_address(link, &address))
        return false;
    *shared = (dev_shared_t){.control_fd = socket(AF_UNIX, DEV_SHM_SOCKET_TYPE, 0)};
    if (shared->control_fd < 0)
        return false;
    dev_close_on_fork_hold(&shared->close_on_fork[0], shared->control_fd);
    if (connect(shared->control_fd, &address.as.any, address.size) == 0)
        return true;
    dev_shared_close(shared);
    return false;
}

/* Returns whether an answer of some kind has come. */
static bool claim(int control_fd, dev_link_t *link, const dev_token_t *token)
{
    dev_claim_t packet = {.layout = DEV_CHANNEL_LAYOUT};
    memcpy(packet.first_half, token->bytes, DEV_HALF_TOKEN);
    if (send(control_fd, &packet, sizeof packet, MSG_NOSIGNAL) != sizeof packet)
        return false;
    dev_error_t ignored;
    for (int most_ms; dev_link_wait_limit(link, &most_ms, &ignored) == DEV_OK;)
        if (poll(&(struct pollfd){control_fd, POLLIN, 0}, 1, most_ms) == 1)
            return true;
    return false;
}

dev_shared_outcome_t dev_shared_open(dev_shared_t *shared, dev_link_t *link,
                                     const dev_token_t *token)
{
    if (!connect_control(shared, link))
        return DEV_SHARED_ABSENT;
    int fds[DEV_CHANNEL_FDS];
    dev_error_t ignored;
    if (claim(shared->control_fd, link, token) &&
        dev_shm_take_grant(shared->control_fd, token, fds) &&
        dev_channel_borrow(fds, &shared->channel, &ignored) == DEV_OK) {
        dev_close_on_fork_hold(&shared->close_on_fork[1], dev_channel_bell(shared->channel));
        return DEV_SHARED_GRANTED;
    }
    dev_shared_close(shared);
    return DEV_SHARED_FAILED;
}

bool dev_shared_offered(dev_link_t *link)
{
    static const dev_token_t zeros;
    dev_shared_t probe;
    if (!connect_control(&probe, link))
        return false;
    bool offered =
        claim(probe.control_fd, link, &zeros) && dev_shm_take_grant(probe.control_fd, &zeros, NULL);
    dev_shared_close(&probe);
    return offered;
}

void dev_shared_close(dev_shared_t *shared)
{
    for (size_t i = 0; i < DEV_COUNT(shared->close_on_fork); i++)
        dev_close_on_fork_release(&shared->close_on_fork[i]);
    close(shared->control_fd);
    dev_channel_destroy(&shared->channel);
}
