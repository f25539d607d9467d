#include "client/lib/shared.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/tether.h"

/* A forked child closes its copies of these sessions' descriptors. Otherwise a parent's death would
 * go unnoticed, and its tensors stay, for as long as any child lived. */
static LIST_HEAD(, dev_shared) all;
static pthread_mutex_t all_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_all(void)
{
    pthread_mutex_lock(&all_lock);
}

static void unlock_all(void)
{
    pthread_mutex_unlock(&all_lock);
}

static void disown_all(void)
{
    dev_shared_t *shared;
    LIST_FOREACH (shared, &all, link) {
        close(shared->tether);
        if (shared->channel)
            close(dev_channel_bell(shared->channel));
    }
    LIST_INIT(&all);
    unlock_all();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock_all, unlock_all, disown_all);
}

static bool find_address(const dev_link_t *link, dev_sockaddr_t *out_address)
{
    const char *refused = getenv("DEVD_NO_SHARED_MEMORY");
    dev_endpoint_t endpoint;
    dev_error_t ignored;
    return !(refused && *refused && strcmp(refused, "0") != 0) &&
           dev_endpoint_parse(link->endpoint.text, &endpoint, &ignored) == DEV_OK &&
           dev_tether_address(&endpoint, out_address);
}

/* On success the caller closes `shared`. */
static bool connect_tether(dev_shared_t *shared, const dev_link_t *link)
{
    dev_sockaddr_t address;
    if (!find_address(link, &address))
        return false;
    lock_all();
    *shared = (dev_shared_t){.tether = socket(AF_UNIX, DEV_TETHER_TYPE, 0)};
    if (shared->tether >= 0)
        LIST_INSERT_HEAD(&all, shared, link);
    unlock_all();
    if (shared->tether < 0)
        return false;
    if (connect(shared->tether, &address.as.any, address.size) == 0)
        return true;
    dev_shared_close(shared);
    return false;
}

/* Returns whether an answer of some kind has come. */
static bool claim(int tether, dev_link_t *link, const dev_token_t *token)
{
    dev_claim_t packet = {.layout = DEV_CHANNEL_LAYOUT};
    memcpy(packet.first_half, token->bytes, DEV_HALF_TOKEN);
    if (send(tether, &packet, sizeof packet, MSG_NOSIGNAL) != sizeof packet)
        return false;
    dev_error_t ignored;
    for (int most_ms; dev_link_patience(link, &most_ms, &ignored) == DEV_OK;)
        if (poll(&(struct pollfd){tether, POLLIN, 0}, 1, most_ms) == 1)
            return true;
    return false;
}

dev_shared_outcome_t dev_shared_open(dev_shared_t *shared, dev_link_t *link,
                                     const dev_token_t *token)
{
    if (!connect_tether(shared, link))
        return DEV_SHARED_ABSENT;
    if (claim(shared->tether, link, token)) {
        int fds[DEV_CHANNEL_FDS];
        dev_error_t ignored;
        lock_all();
        if (dev_tether_take_grant(shared->tether, token, fds))
            dev_channel_borrow(fds, &shared->channel, &ignored);
        unlock_all();
    }
    if (shared->channel)
        return DEV_SHARED_GRANTED;
    dev_shared_close(shared);
    return DEV_SHARED_FAILED;
}

bool dev_shared_offered(dev_link_t *link)
{
    static const dev_token_t zeros;
    dev_shared_t trial;
    if (!connect_tether(&trial, link))
        return false;
    bool offered =
        claim(trial.tether, link, &zeros) && dev_tether_take_grant(trial.tether, &zeros, NULL);
    dev_shared_close(&trial);
    return offered;
}

void dev_shared_close(dev_shared_t *shared)
{
    lock_all();
    LIST_REMOVE(shared, link);
    close(shared->tether);
    dev_channel_destroy(&shared->channel);
    unlock_all();
}
