/* The front admits clients, moves each session's bytes between its connection and its channel, and
 * supervises the workers. It reads envelopes, never commands, and loads no vendor library. */
#ifndef DEV_SERVER_FRONT_H
#define DEV_SERVER_FRONT_H

#include "server/options.h"

/* Serves until SIGTERM or SIGINT. Fails only while starting. */
dev_status_t front_run(const options_t *options, dev_error_t *err);

#endif
