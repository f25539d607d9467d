/* Chooses the address that a link keeps to. Of several, each client takes a healthy one at random,
 * which spreads clients without any coordination. */
#ifndef DEV_CLIENT_CONNECT_ENDPOINT_PICK_H
#define DEV_CLIENT_CONNECT_ENDPOINT_PICK_H

#include <devclient.h>

#include "client/lib/connect/link.h"

/* Attaches the link by its deadline, as dev_link_open() says. If it cannot, the error gives each
 * address's cause. */
dev_status_t dev_choose(dev_link_t *link, const dev_connect_options_t *options, dev_hello_t *hello,
                        dev_error_t *err);

#endif
