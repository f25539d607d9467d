/* The endpoints that a caller's options and environment name, and the keys for each. */
#ifndef DEV_CLIENT_SITES_H
#define DEV_CLIENT_SITES_H

#include "client/lib/lookup.h"
#include "proto/key.h"

#define DEV_MAX_ENDPOINTS 256

typedef struct {
    dev_endpoint_t endpoint;
    dev_key_t server_key; /* "" for a plain connection */
    dev_lookup_t *lookup; /* NULL until it is first tried */
} dev_site_t;

typedef struct {
    dev_site_t *entries;
    size_t count;
    dev_key_pair_t key; /* read only if some site has a server key */
} dev_sites_t;

/* Destroy `sites` even after a failure. */
dev_status_t dev_sites_read(dev_sites_t *sites, const dev_connect_options_t *options,
                            dev_error_t *err);
void dev_sites_destroy(dev_sites_t *sites);

#endif
