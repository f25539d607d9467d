/* The look-up of a host's name, which can be given up. getaddrinfo() takes no deadline, so it runs
 * on a thread of its own, which ends when it does. A literal address or a path needs none. */
#ifndef DEV_CLIENT_CONNECT_LOOKUP_H
#define DEV_CLIENT_CONNECT_LOOKUP_H

#include "proto/transport/endpoint.h"

typedef struct dev_lookup dev_lookup_t;

dev_status_t dev_lookup_start(const dev_endpoint_t *endpoint, dev_lookup_t **out_lookup,
                              dev_error_t *err);

/* Waits at most that long, and returns whether the look-up has ended. */
bool dev_lookup_wait(dev_lookup_t *lookup, int timeout_ms);

/* The outcome of one that has. The addresses, those of IPv4 first, are the look-up's. */
dev_status_t dev_lookup_result(dev_lookup_t *lookup, dev_sockaddr_t **out_addresses,
                               size_t *out_count, dev_error_t *err);

/* Never waits. Accepts a NULL *lookup. */
void dev_lookup_destroy(dev_lookup_t **lookup);

#endif
