/* The look-up of a host's name, which can be given up. getaddrinfo() takes no deadline, so it runs
 * on a thread of its own, which ends when it does. A literal address or a path needs none. */
#ifndef DEV_CLIENT_CONNECT_LOOKUP_H
#define DEV_CLIENT_CONNECT_LOOKUP_H

#include "proto/transport/endpoint.h"

typedef struct {
    /* Once it has ended. */
    dev_error_t outcome;
    dev_sockaddr_t addresses[DEV_MAX_ADDRESSES]; /* those of IPv4 first */
    size_t count;

    /* The rest is private. */
    dev_endpoint_t endpoint;
    _Atomic int owners; /* the caller, and the thread while it runs */
    _Atomic bool ended;
    int bell;
} dev_lookup_t;

dev_status_t dev_lookup_start(const dev_endpoint_t *endpoint, dev_lookup_t **out_lookup,
                              dev_error_t *err);

/* Waits at most that long, and returns whether the look-up has ended. */
bool dev_lookup_wait(dev_lookup_t *lookup, int timeout_ms);

/* Never waits. Accepts a NULL *lookup. */
void dev_lookup_destroy(dev_lookup_t **lookup);

#endif
