/* Whether a link's node has a ready device that suits the caller. */
#ifndef DEV_CLIENT_CONNECT_HEALTH_H
#define DEV_CLIENT_CONNECT_HEALTH_H

#include <devclient.h>

#include "client/lib/connect/link.h"

/* Makes the link's first requests. Succeeds if a ready device matches options->device and holds
 * options->module, and then names it in link->device. *out_answered says that a daemon is there,
 * whatever its state. */
dev_status_t dev_health_check(dev_link_t *link, const dev_connect_options_t *options,
                              bool *out_answered, dev_error_t *err);

#endif
