/* The endpoints that a caller's options and environment name, and the keys for each. */
#ifndef DEV_CLIENT_CONNECT_ENDPOINT_LIST_H
#define DEV_CLIENT_CONNECT_ENDPOINT_LIST_H

#include <devclient.h>

#include "client/lib/connect/lookup.h"
#include "proto/transport/key.h"

#define DEV_MAX_ENDPOINTS 256

typedef struct {
    dev_endpoint_t endpoint;
    dev_key_t server_key; /* "" for a plain connection */
    dev_lookup_t *lookup; /* NULL until it is first tried */
} dev_listed_endpoint_t;

typedef struct {
    dev_listed_endpoint_t *entries;
    size_t count;
    dev_key_pair_t key; /* read only if some entry has a server key */
} dev_endpoint_list_t;

/* Destroy `endpoints` even after a failure. */
dev_status_t dev_endpoint_list_read(dev_endpoint_list_t *endpoints,
                                    const dev_connect_options_t *options, dev_error_t *err);
void dev_endpoint_list_destroy(dev_endpoint_list_t *endpoints);

#endif
