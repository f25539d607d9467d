/* The front admits clients, moves each session's bytes between its connection and its channel, and
 * supervises the workers. It reads envelopes, never commands, and loads no vendor library. */
#ifndef DEV_SERVER_FRONT_H
#define DEV_SERVER_FRONT_H

#include "server/options.h"

/* Finds what it can of the reasons why the front would not start, and changes nothing. */
dev_status_t front_check(const options_t *options, dev_error_t *err);

/* Serves until SIGTERM or SIGINT, and reads the clients file again on SIGHUP. Fails only while
 * starting. */
dev_status_t front_run(const options_t *options, dev_error_t *err);

#endif
