/* Finds an address of an endpoint where something listens. libzmq would retry for ever and never
 * say why it fails, so a plain connection is tried first. */
#ifndef DEV_CLIENT_DIAL_H
#define DEV_CLIENT_DIAL_H

#include "proto/endpoint.h"

dev_status_t dev_dial(const dev_endpoint_t *endpoint, int64_t deadline_ns,
                      dev_sockaddr_t *out_address, dev_error_t *err);

#endif
