/* Plain connections to an address, for what libzmq does not tell: it would retry for ever and never
 * say why it fails. Both calls wait until the link's deadline, and can be interrupted. */
#ifndef DEV_CLIENT_CONNECT_DIAL_H
#define DEV_CLIENT_CONNECT_DIAL_H

#include "client/lib/connect/link.h"

/* Checks that something listens. *out_refused says that the host answered, and nothing does. */
dev_status_t dev_dial(dev_link_t *link, const dev_sockaddr_t *address, bool *out_refused,
                      dev_error_t *err);

/* Reads which kind of handshake the listener offers. */
dev_greeting_t dev_dial_for_greeting(dev_link_t *link, const dev_sockaddr_t *address);

#endif
