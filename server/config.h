/* The configuration file: the command line's settings as INI, with or without a [devd] heading. */
#ifndef DEV_SERVER_CONFIG_H
#define DEV_SERVER_CONFIG_H

#include "server/settings.h"

/* Reads options->config, and marks what it sets in `given`. A setting that is already marked is
 * checked, and left as it is. An error gives the file and the line. */
dev_status_t config_read(options_t *options, bool given[MAX_SETTINGS], dev_error_t *err);

#endif
